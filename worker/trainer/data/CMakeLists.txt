muster_library(muster_formats PCH base
  SOURCES formats/byte_source.cc formats/json_rows.cc formats/rows.cc formats/table_reader.cc
          formats/table_rows.cc formats/text_reader.cc
          layouts/choices.cc layouts/columns.cc layouts/dialogue.cc layouts/layouts.cc
          layouts/messages.cc
  LINKS muster_job ZLIB::ZLIB PkgConfig::zstd ${CMAKE_DL_LIBS})

muster_library(muster_data PCH base
  SOURCES dataset.cc duplicates.cc prompting.cc selection.cc spans.cc step_plan.cc summary.cc
          shards/documents.cc shards/encoder.cc shards/example.cc shards/example_store.cc
          shards/shard_cache.cc shards/signature.cc
  LINKS muster_formats muster_plan muster_source_hash muster_tokenizer absl::strings)

# Loaded on demand: Arrow's libraries would slow every trainer's start, and so every recovery.
add_library(muster-arrow MODULE formats/arrow_module.cc)
target_link_libraries(muster-arrow PRIVATE PkgConfig::parquet nlohmann_json::nlohmann_json)
set_target_properties(muster-arrow PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(programs muster-arrow)
