muster_library(muster_s3 PCH base SOURCES bucket.cc LINKS muster_os ${CMAKE_DL_LIBS})

if(NOT MUSTER_JOBCTL_ONLY)
  # Loaded on demand: Arrow's and AWS's libraries would slow every start of jobctl.
  add_library(muster-s3 MODULE arrow_bucket.cc)
  target_link_libraries(muster-s3 PRIVATE PkgConfig::parquet)
  set_target_properties(muster-s3 PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(programs muster-s3)
endif()
