muster_library(muster_models PCH base
  SOURCES config_reader.cc families.cc llama.cc model_files.cc rope.cc safetensors_header.cc t5.cc
  LINKS muster_os absl::strings)
