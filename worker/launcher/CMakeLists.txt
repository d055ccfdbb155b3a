muster_library(muster_launcher PCH base
  SOURCES checkpoint_folder.cc command_rank.cc metrics_file.cc user_program.cc
  LINKS muster_trainer_host $<LINK_ONLY:muster_parallel>)
