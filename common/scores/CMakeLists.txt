muster_library(muster_scores PCH base
  SOURCES bootstrap.cc metrics.cc pieces.cc scores.cc stemmer.cc words.cc
  LINKS muster_job ${SENTENCEPIECE_LIBRARY} absl::flat_hash_map absl::strings)
