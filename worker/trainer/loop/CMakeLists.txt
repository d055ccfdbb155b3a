muster_library(muster_loop PCH torch
  SOURCES catch_up.cc fitness.cc model_setup.cc prediction.cc profile.cc replica.cc result.cc
          saver.cc step.cc test_report.cc train.cc validation.cc warnings.cc
  LINKS muster_adapt muster_checkpoint muster_eval muster_trainer_host)
