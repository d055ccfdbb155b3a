muster_library(muster_blobs PCH base
  SOURCES blob_store.cc
  LINKS muster_os)
