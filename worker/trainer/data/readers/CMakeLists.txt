muster_library(muster_readers PCH base
  SOURCES byte_source.cc json_rows.cc json_values.cc rows.cc table_columns.cc table_reader.cc
          table_rows.cc text_reader.cc tmx_rows.cc workbook.cc xml.cc
  LINKS muster_job absl::strings PkgConfig::expat ICU::i18n ${CMAKE_DL_LIBS})
target_include_directories(muster_readers SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})

# Loaded on demand: Arrow's libraries would slow every trainer's start, and so every recovery.
add_library(muster-arrow MODULE arrow_rows.cc arrow_streams.cc)
target_link_libraries(muster-arrow PRIVATE PkgConfig::parquet PkgConfig::lzma
                      nlohmann_json::nlohmann_json)
set_target_properties(muster-arrow PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(programs muster-arrow)
