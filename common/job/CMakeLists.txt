muster_library(muster_job PCH base
  SOURCES combinations.cc corpus.cc data_card.cc data_files.cc file_search.cc job_file.cc job_key.cc keys.cc
          layout_keys.cc local_inputs.cc schema.cc search_options.cc settings.cc sources.cc
          text_template.cc trainer_arguments.cc yaml_documents.cc
  LINKS muster_models yaml-cpp::yaml-cpp absl::strings)
