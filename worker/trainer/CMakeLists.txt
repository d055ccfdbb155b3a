foreach(folder kernels model optim parallel tokenizer data checkpoint pretrained eval adapt loop
               host command)
  add_subdirectory(${folder})
endforeach()

file(GLOB_RECURSE hashed_sources CONFIGURE_DEPENDS *.cc *.cu *.h
     ${PROJECT_SOURCE_DIR}/common/*.cc ${PROJECT_SOURCE_DIR}/common/*.h ${PROJECT_SOURCE_DIR}/proto/*.proto)
set(source_hash ${PROJECT_BINARY_DIR}/generated/source_hash.cc)
add_custom_command(
  OUTPUT ${source_hash}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${hashed_sources}" -DOUTPUT=${source_hash}
          -P ${PROJECT_SOURCE_DIR}/cmake/SourceHash.cmake
  DEPENDS ${hashed_sources} ${PROJECT_SOURCE_DIR}/cmake/SourceHash.cmake
  VERBATIM)
add_library(muster_source_hash STATIC ${source_hash})
add_dependencies(generated muster_source_hash)

# Tests link these with a device of their own.
muster_library(muster_trainer_main PCH torch
  SOURCES main.cc commands/for_worker.cc commands/generate.cc commands/inspect.cc
          commands/planning.cc commands/run.cc commands/score.cc
  LINKS muster_command muster_hub muster_loop muster_source_hash muster_trainer_host)
muster_program(muster-trainer SOURCES $<TARGET_OBJECTS:muster_trainer_main> LINKS muster_trainer_main)
