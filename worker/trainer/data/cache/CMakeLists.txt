muster_library(muster_data_cache PCH base
  SOURCES data_cache.cc documents.cc encoder.cc example.cc example_store.cc framing.cc
          signature.cc
  LINKS muster_blobs muster_schemas muster_source_hash)
