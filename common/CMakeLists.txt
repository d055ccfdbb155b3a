foreach(folder base os cli blobs rpc models job scores s3 records report plan hub)
  add_subdirectory(${folder})
endforeach()
