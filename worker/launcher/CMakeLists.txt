muster_library(muster_launcher PCH base
  SOURCES checkpoint_folder.cc command_progress.cc command_rank.cc event_files.cc metrics_file.cc save_rule.cc setup.cc
          user_program.cc variables.cc working_folder.cc
  LINKS muster_trainer_host $<LINK_ONLY:muster_parallel>)
