# The trainer, with the strict device for its GPU.
add_executable(strict-trainer strict/accelerator.cc strict/cuda_only.cc strict/device.cc
                              strict/kernels.cc $<TARGET_OBJECTS:muster_trainer_main>)
target_link_libraries(strict-trainer PRIVATE muster_trainer_main)
muster_use_pch(strict-trainer torch)

# The simulated GPU, to be preloaded. Its name is the driver's, which LibTorch opens by name.
muster_cuda_library(simulated_gpu SHARED
  SOURCES simulated/arguments.cc simulated/card.cc simulated/communicator.cc simulated/nccl.cc
          simulated/runtime.cc simulated/streams.cc simulated/wires.cc)
set_target_properties(simulated_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

muster_cuda_library(rig_stories OBJECT SOURCES rig_test.cc)
target_link_libraries(rig_stories PRIVATE GTest::gtest)
target_compile_options(rig_stories PRIVATE -O0)

add_executable(muster-fault-sweep EXCLUDE_FROM_ALL fault_sweep.cc)
target_link_libraries(muster-fault-sweep PRIVATE muster_loop)
muster_use_pch(muster-fault-sweep torch)
set(own_programs strict-trainer muster-fault-sweep)

if(TARGET torch_cuda)
  add_executable(rig_test EXCLUDE_FROM_ALL)
  target_link_libraries(rig_test PRIVATE rig_stories muster_kernels ${NCCL_LIBRARY} GTest::gtest_main)
  list(APPEND own_programs rig_test)
  add_custom_target(simulation_rig)
  add_dependencies(simulation_rig programs fake_nvml muster-device-check muster-fault-sweep rig_test
                   simulated_gpu)
endif()
set_target_properties(${own_programs} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
