muster_library(muster_records PCH base
  SOURCES backup.cc backup_place.cc command_files.cc job_json.cc model_card.cc records.cc score_table.cc snapshots.cc
          tensorboard.cc
  LINKS muster_s3 muster_blobs muster_cli muster_job absl::crc32c)
