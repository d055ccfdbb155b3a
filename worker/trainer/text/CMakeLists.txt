muster_library(muster_text PCH base
  SOURCES bpe.cc bpe_rules.cc bpe_trainer.cc character_map.cc prompting.cc spans.cc spelling.cc
          tokenizer.cc trimming.cc unigram.cc vocabulary.cc
  LINKS muster_os ${SENTENCEPIECE_LIBRARY} ICU::i18n absl::flat_hash_map absl::strings)
