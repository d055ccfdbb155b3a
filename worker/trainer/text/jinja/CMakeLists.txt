muster_library(muster_jinja PCH base
  SOURCES filters.cc lexer.cc methods.cc operators.cc parser.cc printing.cc template.cc value.cc
  LINKS muster_base absl::strings)
