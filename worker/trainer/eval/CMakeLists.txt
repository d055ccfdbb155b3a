muster_library(muster_eval PCH torch
  SOURCES likelihood.cc search.cc
  LINKS muster_layers)
