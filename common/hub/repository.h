#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/hub/http.h"
#include "common/hub/hub.h"
#include "common/hub/refusals.h"
#include "common/hub/retries.h"

namespace muster {

// One revision of a model or data set, and its place in the cache. Everything fetched through it
// comes from one commit. Throws kInvalid if the Hub refuses, and kUnreachable if it can't be had.
class HubRepository {
 public:
  enum class Kind { kModel, kDataset };
  using Getter = std::function<std::vector<NamedPath>()>;

  HubRepository(Kind kind, std::string name, std::string revision, const HubOptions& options);

  // The Hub's files, or the cache's if the Hub is out of reach or the repository is gated.
  // `from_cache` throws if any is missing.
  std::vector<NamedPath> PreferHub(const Getter& from_cache, const Getter& from_hub);
  const std::string& commit() const { return commit_; }
  const fs::path& folder() const { return folder_; }

  std::optional<fs::path> Cached(const std::string& file);
  // Returns nothing if there is no such file and it isn't `required`.
  std::optional<fs::path> Fetch(const std::string& file, bool required);
  // Every file of a data set.
  std::vector<std::string> List();

 private:
  struct RemoteFile;

  void RecordRevision() const;
  // Leaves the next page's address in `url`, or nothing.
  Json GetPage(std::string& url);
  // Carries the token only if `url` is the endpoint's.
  HttpRequest RequestFor(const std::string& url) const;
  HttpResponse FollowToDescription(const std::string& url) const;
  std::optional<RemoteFile> Describe(const std::string& revision, const std::string& name,
                                     bool required) const;
  fs::path Store(const std::string& name, const RemoteFile& remote, const fs::path& link);
  void Download(const std::string& name, const RemoteFile& remote, const fs::path& blob);

  HubSubject subject_;
  const HubOptions& options_;
  std::string folder_name_;
  fs::path folder_;
  std::string commit_;
  std::string cached_commit_;
  HubRetries retries_;
};

}  // namespace muster
