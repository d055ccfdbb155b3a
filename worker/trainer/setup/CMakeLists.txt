muster_library(muster_setup PCH torch
  SOURCES exported_settings.cc fitness.cc model_setup.cc prepared_job.cc
  LINKS muster_adapt muster_optim muster_scores muster_trainer_host)
