muster_library(muster_checkpoint PCH torch
  SOURCES checkpoint.cc
  LINKS muster_optim muster_weights)
