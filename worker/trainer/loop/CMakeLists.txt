muster_library(muster_loop PCH torch
  SOURCES catch_up.cc parcel_plan.cc profile.cc rank.cc result.cc saver.cc snapshots.cc state_shares.cc step.cc
          train.cc training_state.cc warnings.cc
  LINKS muster_checkpoint muster_eval)
