muster_library(muster_common PCH base
  SOURCES address.cc blob_store.cc completion.cc error.cc file_stamp.cc files.cc folder_listing.cc
          json.cc memory.cc
          message_socket.cc process.cc program.cc progress_line.cc safetensors_header.cc sha256.cc
          spelling.cc table.cc text.cc unicode.cc units.cc job/records.cc job/sources.cc
          plan/layout_keys.cc
  LINKS muster_messages OpenSSL::Crypto ICU::uc spdlog::spdlog nlohmann_json::nlohmann_json
        muster_cli11 Threads::Threads)
target_compile_definitions(muster_common PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")

muster_library(muster_job PCH base
  SOURCES archive.cc job/backup.cc report/charts.cc report/curves.cc report/layout.cc
          job/combinations.cc job/config_reader.cc job/data_files.cc job/job_file.cc job/job_json.cc
          job/keys.cc job/local_inputs.cc
          job/model_card.cc job/model_files.cc job/schema.cc job/score_table.cc job/settings.cc
          job/tensorboard.cc job/text_template.cc job/trainer_arguments.cc
          job/file_search.cc job/yaml_documents.cc
  LINKS muster_common yaml-cpp::yaml-cpp absl::crc32c PkgConfig::libzip)

muster_library(muster_plan PCH base
  SOURCES plan/estimate.cc plan/hardware.cc plan/model_shape.cc plan/planner.cc plan/segment_cost.cc
          plan/workload.cc
  LINKS muster_job)

muster_library(muster_hub PCH base SOURCES hub/datasets.cc hub/http.cc hub/hub.cc hub/repository.cc
          hub/refusals.cc hub/retries.cc
  LINKS muster_job CURL::libcurl)

muster_library(muster_rpc PCH base
  SOURCES rpc/blob_client.cc rpc/blob_service.cc rpc/client.cc rpc/credentials.cc rpc/server.cc
          rpc/wire.cc
  LINKS muster_common muster_services yaml-cpp::yaml-cpp absl::log_globals)
