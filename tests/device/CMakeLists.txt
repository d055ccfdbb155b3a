# A part of the whole build, or by itself for scripts/gpu-check, with nothing but PyTorch.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(MusterDeviceCheck LANGUAGES C CXX)
  get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
  include(../../cmake/Settings.cmake)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-error>) # Any compiler, and any PyTorch.
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  include(../../cmake/TorchWheel.cmake)
  include(../../cmake/Targets.cmake)
  foreach(folder kernels layers optim parallel)
    add_subdirectory(../../worker/trainer/${folder} ${folder})
  endforeach()
endif()

add_executable(muster-device-check emulator.cc group_checks.cc half_checks.cc head_checks.cc
                                   kernel_checks.cc main.cc narrow_checks.cc sum_checks.cc training_checks.cc)
target_link_libraries(muster-device-check PRIVATE muster_optim muster_parallel)
target_compile_options(muster-device-check PRIVATE -O0)
