muster_library(muster_adapt PCH torch
  SOURCES extension.cc new_rows.cc new_tokenizer.cc swap.cc token_vectors.cc trimming.cc
  LINKS muster_data muster_scores muster_weights)
