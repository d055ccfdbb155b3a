# Writes OUTPUT, which defines SourceHash() as a hash of the files in the list SOURCES. Nodes that
# build the same source in different folders then count as one build.
set(hashes "")
foreach(source ${SOURCES})
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)
file(WRITE ${OUTPUT}
     "#include <string_view>\nnamespace muster { std::string_view SourceHash() { return \"${hash}\"; } }\n")
