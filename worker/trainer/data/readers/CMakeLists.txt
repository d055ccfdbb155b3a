muster_library(muster_readers PCH base
  SOURCES byte_source.cc json_rows.cc rows.cc table_reader.cc table_rows.cc
          text_reader.cc
  LINKS muster_job ZLIB::ZLIB PkgConfig::zstd ${CMAKE_DL_LIBS})

# Loaded on demand: Arrow's libraries would slow every trainer's start, and so every recovery.
add_library(muster-arrow MODULE arrow_module.cc)
target_link_libraries(muster-arrow PRIVATE PkgConfig::parquet nlohmann_json::nlohmann_json)
set_target_properties(muster-arrow PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(programs muster-arrow)
