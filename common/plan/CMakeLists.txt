muster_library(muster_plan PCH base
  SOURCES estimate.cc hardware.cc model_shape.cc parcels.cc planner.cc stage_cost.cc workload.cc
  LINKS muster_job)
