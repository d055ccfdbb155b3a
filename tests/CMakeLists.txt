find_package(GTest CONFIG REQUIRED)

# muster_test(LABEL NAME SOURCES ... LINKS ...), with sources in the folder LABEL.
function(muster_test label name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;LINKS")
  list(TRANSFORM arg_SOURCES PREPEND ${label}/)
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINKS} GTest::gmock_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(label STREQUAL unit)
    target_compile_options(${name}_test PRIVATE -O0) # GoogleTest's macros are slow to optimise.
  endif()
  add_test(NAME ${label}.${name} COMMAND ${name}_test)
  set_tests_properties(${label}.${name} PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

muster_test(unit common
  SOURCES archive_test.cc blobs_test.cc job_file_test.cc memory_test.cc transfers_test.cc
  LINKS muster_records muster_rpc)
muster_test(unit store SOURCES database_test.cc LINKS muster_store)
muster_test(unit agent SOURCES agent_test.cc output_test.cc LINKS muster_agent)
muster_test(unit launcher SOURCES launcher_test.cc LINKS muster_launcher)
add_executable(fake_trainer unit/fake_trainer.cc)
target_link_libraries(fake_trainer PRIVATE muster_records)
set_target_properties(fake_trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(agent_test fake_trainer)
add_library(faults SHARED unit/faults.cc)
add_library(fake_nvml SHARED unit/fake_nvml.cc)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
muster_test(unit data SOURCES data_test.cc documents_test.cc formats_test.cc schemas_test.cc
  LINKS muster_data)
muster_test(unit trainer
  SOURCES group_test.cc kernels_test.cc model_test.cc new_rows_test.cc parcels_test.cc plan_test.cc
          regroup_test.cc tensor_files_test.cc warnings_test.cc
  LINKS muster_loop)
muster_test(unit input SOURCES caps.cc fuzz_test.cc labels_test.cc limits_test.cc mutation.cc
  LINKS muster_schemas muster_weights)
# A program looks for the module beside itself.
file(CREATE_LINK ../bin/muster-arrow.so ${CMAKE_CURRENT_BINARY_DIR}/muster-arrow.so SYMBOLIC)
foreach(name data input trainer)
  add_dependencies(${name}_test muster-arrow)
endforeach()
muster_test(simulation core
  SOURCES chaos_test.cc doubt_test.cc fake_disk.cc fake_training.cc fake_worker.cc
          owners_test.cc sharing_test.cc snapshots_test.cc stories_test.cc world.cc
  LINKS muster_core)

# A slow suite is in no run but `ctest -C All`, which is `scripts/test --all`. It needs the cores or
# the memory to itself.
function(muster_slow_test name label)
  add_test(NAME ${name} CONFIGURATIONS All COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 3600 RUN_SERIAL ON)
endfunction()

foreach(sanitizer address thread)
  muster_slow_test(sanitizers.${sanitizer} sanitizers scripts/sanitize ${sanitizer})
endforeach()

add_subdirectory(device)
add_subdirectory(gpu)
add_test(NAME device.kernels COMMAND muster-device-check host)
set_tests_properties(device.kernels PROPERTIES LABELS device TIMEOUT 900)

add_executable(muster-probe reference/probe.cc)
target_link_libraries(muster-probe PRIVATE muster_hub muster_loop)
muster_use_pch(muster-probe torch)

# scripts/test puts the reference environment's Python first on PATH.
file(GLOB python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
foreach(file ${python_tests})
  string(REGEX REPLACE "/test_(.*)\\.py" ".\\1" name ${file})
  string(REGEX REPLACE "/.*" "" label ${file})
  set(pytest env MUSTER_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} python -B -m pytest -q tests/${file})
  file(STRINGS ${file} all_slow REGEX "^pytestmark = pytest.mark.slow")
  if(all_slow)
    muster_slow_test(${name} ${label} ${pytest})
  else()
    add_test(NAME ${name} COMMAND ${pytest} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 3000)
  endif()
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${python_tests})
