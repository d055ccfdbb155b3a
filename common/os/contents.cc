#include "common/os/contents.h"

#include <fcntl.h>

#include "common/base/error.h"

namespace muster {

Json ReadJsonObject(const NamedPath& file) {
  Json json = ParseJson(ReadFile(file.path), file.name);
  if (!json.is_object()) FailInvalid("{}: expected a JSON object", file.name);
  return json;
}

void HashFileInto(Sha256& hash, const fs::path& path) {
  const File file(path, O_RDONLY);
  std::vector<char> buffer(size_t{1} << 18);
  for (auto chunk = file.Read(buffer); !chunk.empty(); chunk = file.Read(buffer))
    hash.Update(chunk);
}

std::string Sha256OfFile(const fs::path& path) {
  Sha256 hash;
  HashFileInto(hash, path);
  return hash.Finish();
}

}  // namespace muster
