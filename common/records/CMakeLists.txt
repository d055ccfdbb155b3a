muster_library(muster_records PCH base
  SOURCES backup.cc job_json.cc model_card.cc records.cc score_table.cc snapshots.cc
          tensorboard.cc
  LINKS muster_blobs muster_cli muster_job absl::crc32c)
