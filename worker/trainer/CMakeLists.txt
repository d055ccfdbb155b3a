foreach(folder kernels layers optim parallel text data weights checkpoint adapt host setup
               eval loop cli)
  add_subdirectory(${folder})
endforeach()

file(GLOB_RECURSE hashed_sources CONFIGURE_DEPENDS *.cc *.cu *.h
     ${PROJECT_SOURCE_DIR}/worker/launcher/*.cc ${PROJECT_SOURCE_DIR}/worker/launcher/*.h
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
