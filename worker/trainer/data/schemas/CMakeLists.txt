muster_library(muster_schemas PCH base
  SOURCES audit.cc choices.cc columns.cc dialogue.cc finisher.cc marks.cc messages.cc prompts.cc
          python_literal.cc schemas.cc translation.cc
  LINKS muster_readers muster_text)
