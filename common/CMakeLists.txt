foreach(folder base os cli blobs rpc models job records report plan hub)
  add_subdirectory(${folder})
endforeach()
