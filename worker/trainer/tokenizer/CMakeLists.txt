muster_library(muster_tokenizer PCH base
  SOURCES bpe.cc bpe_rules.cc bpe_trainer.cc spelling.cc tokenizer.cc trimming.cc unigram.cc
          vocabulary.cc
          character_map.cc
  LINKS muster_common ${SENTENCEPIECE_LIBRARY} ICU::i18n absl::flat_hash_map absl::strings)
