muster_library(muster_scores PCH base
  SOURCES metrics.cc scores.cc stemmer.cc words.cc
  LINKS muster_os absl::flat_hash_map absl::strings)
