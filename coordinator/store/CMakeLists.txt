muster_library(muster_store PCH base SOURCES database.cc schema.cc sqlite.cc state_folder.cc
  LINKS muster_core PkgConfig::sqlite3)
