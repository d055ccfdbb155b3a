muster_library(muster_os PCH base
  SOURCES address.cc archive.cc contents.cc file_stamp.cc files.cc folder_listing.cc memory.cc
          message_socket.cc process.cc
  LINKS muster_base PkgConfig::libzip)
