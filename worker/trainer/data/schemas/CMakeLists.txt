muster_library(muster_schemas PCH base
  SOURCES choices.cc columns.cc dialogue.cc messages.cc schemas.cc
  LINKS muster_readers muster_text)
