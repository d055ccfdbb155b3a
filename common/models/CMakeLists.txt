muster_library(muster_models PCH base
  SOURCES bart.cc config_reader.cc families.cc gemma.cc llama.cc model_files.cc modules.cc qwen.cc rope.cc
          safetensors_header.cc t5.cc
  LINKS muster_os absl::strings)
