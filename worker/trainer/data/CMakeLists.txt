foreach(folder readers schemas cache)
  add_subdirectory(${folder})
endforeach()

muster_library(muster_data PCH base
  SOURCES dataset.cc duplicates.cc selection.cc step_plan.cc summary.cc
  LINKS muster_data_cache muster_plan)
