muster_library(muster_report PCH base
  SOURCES charts.cc curves.cc layout.cc
  LINKS muster_base)
