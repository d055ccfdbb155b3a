muster_library(muster_rpc PCH base
  SOURCES blob_client.cc blob_service.cc client.cc credentials.cc server.cc wire.cc
  LINKS muster_blobs muster_cli muster_services yaml-cpp::yaml-cpp absl::log_globals)
