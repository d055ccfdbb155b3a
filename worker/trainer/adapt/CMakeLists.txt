muster_library(muster_adapt PCH torch
  SOURCES new_rows.cc new_tokenizer.cc swap.cc token_vectors.cc
  LINKS muster_data muster_scores muster_weights)
