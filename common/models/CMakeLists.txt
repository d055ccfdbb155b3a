muster_library(muster_models PCH base
  SOURCES config_reader.cc model_files.cc safetensors_header.cc
  LINKS muster_os absl::strings)
