muster_library(muster_trainer_host PCH base
  SOURCES folder_host.cc output_folder.cc worker_host.cc
  LINKS muster_records)
