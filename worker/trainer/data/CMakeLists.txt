foreach(folder readers schemas cache)
  add_subdirectory(${folder})
endforeach()

muster_library(muster_data PCH base
  SOURCES account.cc dataset.cc duplicates.cc job_reading.cc selection.cc sentences.cc
          sources.cc step_plan.cc summary.cc
  LINKS muster_data_cache muster_plan)
