foreach(folder base os cli blobs rpc models job scores records report plan hub)
  add_subdirectory(${folder})
endforeach()
