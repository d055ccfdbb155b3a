muster_library(muster_eval PCH torch
  SOURCES likelihood.cc prediction.cc search.cc token_choice.cc test_report.cc validation.cc
  LINKS muster_setup)
