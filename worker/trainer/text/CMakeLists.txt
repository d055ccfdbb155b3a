add_subdirectory(jinja)

muster_library(muster_text PCH base
  SOURCES added_tokens.cc bpe.cc bpe_trainer.cc character_map.cc chat_template.cc languages.cc
          pattern.cc piece_files.cc prompting.cc sentencepiece.cc spans.cc spelling.cc text_steps.cc
          tokenizer.cc tokenizer_classes.cc unigram.cc vocabulary.cc vocabulary_edits.cc
          vocabulary_files.cc
  LINKS muster_jinja muster_job ${SENTENCEPIECE_LIBRARY} ICU::i18n absl::flat_hash_map absl::strings)
