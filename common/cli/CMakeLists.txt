muster_library(muster_cli PCH base
  SOURCES completion.cc program.cc progress_line.cc table.cc table_formats.cc
  LINKS absl::strings muster_os muster_cli11)
target_compile_definitions(muster_cli PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
