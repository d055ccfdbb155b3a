# Tests link these with a device of their own.
muster_library(muster_trainer_main PCH torch
  SOURCES for_worker.cc generate.cc inspect.cc main.cc merge.cc named_model.cc planning.cc run.cc
          score.cc
  LINKS muster_hub muster_launcher muster_loop)
muster_program(muster-trainer SOURCES $<TARGET_OBJECTS:muster_trainer_main> LINKS muster_trainer_main)
