muster_library(muster_agent PCH base
  SOURCES agent.cc blob_cache.cc journal.cc last_words.cc output_lines.cc rank_runner.cc secrets.cc spare_trainer.cc
          trainer_process.cc uploader.cc
  LINKS muster_records)
muster_program(muster-worker PCH base
  SOURCES coordinator_link.cc interfaces.cc main.cc monitor.cc nvml.cc probe_service.cc
  LINKS muster_agent muster_rpc ${CMAKE_DL_LIBS})
