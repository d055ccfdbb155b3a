#include "common/hub/repository.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/cli/progress_line.h"
#include "common/job/local_inputs.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"

namespace muster {
namespace {

std::string EscapePath(const std::string& path) {
  std::vector<std::string> segments = Split(path, "/");
  for (std::string& segment : segments) segment = UrlEscape(segment);
  return Join(segments, "/");
}

// With no word from the Hub, a large file can still be checked: its link names its SHA-256.
void RequireSoundCache(const std::vector<NamedPath>& files, std::string_view why_needed) {
  for (const NamedPath& file : files) {
    std::error_code not_a_link;
    const std::string hash = fs::read_symlink(file.path, not_a_link).filename();
    if (IsHex(hash, 64) && RememberedSha256(file.path) != hash) {
      FailInvalid("the cached {} doesn't match its checksum, and can't be fetched again: {}",
                  file.path.string(), why_needed);
    }
  }
}

}  // namespace

struct HubRepository::RemoteFile {
  std::string url;
  std::string commit;
  std::string etag;  // The SHA-256 of a large file; the git hash of a small one.
  uint64_t size = 0;

  bool Matches(const fs::path& path) const {
    return fs::exists(path) && fs::file_size(path) == size &&
           (!IsHex(etag, 64) || Sha256OfFile(path) == etag);
  }
};

HubRepository::HubRepository(Kind kind, std::string name, std::string revision,
                             const HubOptions& options)
    : subject_{kind == Kind::kModel, std::move(name), std::move(revision)},
      options_(options),
      folder_name_((subject_.is_model ? "models--" : "datasets--") +
                   Join(Split(subject_.name, "/"), "--")),
      folder_(options.cache / folder_name_),
      retries_(subject_.name, options) {
  if (!IsHubName(subject_.name)) FailInvalid("{} is not a Hub name", Quoted(subject_.name));
  if (subject_.revision.empty() || subject_.revision.starts_with('/') ||
      subject_.revision.find("..") != std::string::npos)
    FailInvalid("the revision {} is not a branch, tag or commit", Quoted(subject_.revision));
  if (options.token.find_first_of("\r\n") != std::string::npos)
    FailInvalid("the Hub token has a line break in it; set HF_TOKEN again");
}

std::optional<fs::path> HubRepository::Cached(const std::string& file) {
  const fs::path ref = folder_ / "refs" / subject_.revision;
  cached_commit_ = fs::is_regular_file(ref) ? std::string(Trim(ReadFile(ref))) : subject_.revision;
  const fs::path path = folder_ / "snapshots" / cached_commit_ / file;
  return IsHex(cached_commit_, 40) && fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::optional<fs::path> HubRepository::Fetch(const std::string& file, bool required) {
  std::optional<RemoteFile> remote;
  retries_.Run(file, [&] {
    remote = Describe(commit_.empty() ? subject_.revision : commit_, file, required);
  });
  if (!remote) return std::nullopt;
  if (commit_.empty()) commit_ = remote->commit;
  return Store(file, *remote, folder_ / "snapshots" / commit_ / file);
}

std::vector<std::string> HubRepository::List() {
  const std::string api = std::format("{}/api/datasets/{}", options_.endpoint, subject_.name);
  std::vector<std::string> files;
  try {
    std::string next = std::format("{}/revision/{}", api, UrlEscape(subject_.revision));
    commit_ = GetPage(next).at("sha");
    if (!IsHex(commit_, 40))
      FailInvalid("{} gave no commit for {}; check HF_ENDPOINT", options_.endpoint, subject_.name);
    next = std::format("{}/tree/{}?recursive=true", api, commit_);
    for (int pages = 0; !next.empty(); ++pages) {
      if (pages == 1000)
        FailInvalid("{} lists more than 1,000 pages of files; download those that you need",
                    subject_.name);
      for (const Json& entry : GetPage(next)) {
        if (entry.at("type") != "file") continue;
        const std::string& path = files.emplace_back(entry.at("path"));
        if (path.starts_with('/') || !std::ranges::all_of(Split(path, "/"), IsPlainFileName))
          FailInvalid("{} lists {}, which would land outside the cache", subject_.name,
                      Quoted(path));
      }
    }
  } catch (const Json::exception&) {
    FailInvalid("{} doesn't list {} as the Hub does; check HF_ENDPOINT", options_.endpoint,
                subject_.name);
  }
  return files;
}

std::vector<NamedPath> HubRepository::PreferHub(const Getter& from_cache, const Getter& from_hub) {
  std::vector<NamedPath> cached;
  try {
    cached = from_cache();
  } catch (const Error& error) {
    spdlog::debug("{} is not cached whole: {}", subject_.name, error.what());
  }
  if (options_.offline && cached.empty())
    FailInvalid("{} is not in {}, and HF_HUB_OFFLINE is set; unset it", subject_.name,
                options_.cache.string());
  std::string why_cached = "HF_HUB_OFFLINE is set; unset it";
  if (!options_.offline) {
    try {
      retries_.SetPatient(cached.empty());
      std::vector<NamedPath> files = from_hub();
      RecordRevision();
      return files;
    } catch (const Error& error) {
      // A gated repository is in the cache because someone here has accepted its licence. A private
      // one stays refused, because a coordinator's cache serves many people.
      const bool cache_may_serve = error.kind() == ErrorKind::kUnreachable ||
                                   dynamic_cast<const HubGated*>(&error) != nullptr;
      if (cached.empty() || !cache_may_serve || options_.stop.stop_requested()) throw;
      why_cached = error.what();
      spdlog::warn("using the cached copy of {}: {}", subject_.name, why_cached);
    }
  }
  RequireSoundCache(cached, why_cached);
  commit_ = cached_commit_;
  return cached;
}

void HubRepository::RecordRevision() const {
  if (subject_.revision == commit_) return;
  const fs::path ref = folder_ / "refs" / subject_.revision;
  MakeFolder(ref.parent_path());
  WriteFileAtomically(ref, commit_);
}

Json HubRepository::GetPage(std::string& url) {
  std::string body;
  HttpResponse response;
  retries_.Run("the list of files", [&] {
    body.clear();
    response = HttpGet(RequestFor(url), 0, [&](uint64_t, std::string_view bytes) {
      body += bytes;
      if (body.size() > size_t{64} << 20)
        FailInvalid("a page of the files of {} is over 64 MiB", subject_.name);
    });
    RequireHubSuccess(response, subject_, options_);
  });
  url.clear();
  for (const std::string& link : Split(response.Header("link"), "<")) {
    const size_t end = link.find('>');
    if (link.find("next", end) != link.npos) url = link.substr(0, end);
  }
  if (url.starts_with('/')) url.insert(0, OriginOf(response.url));
  return ParseJson(body, "the files of " + subject_.name);
}

HttpRequest HubRepository::RequestFor(const std::string& url) const {
  const bool ours = OriginOf(url) == OriginOf(options_.endpoint);
  return {url, ours ? options_.token : "", options_.stop};
}

// Small files and renamed repositories redirect within the Hub, and a mirror may redirect to
// another host. The redirect to a large file's storage itself carries the description.
HttpResponse HubRepository::FollowToDescription(const std::string& url) const {
  HttpResponse response = HttpHead(RequestFor(url));
  for (int hops = 0; !response.redirect.empty() && response.Header("x-linked-size").empty();
       ++hops) {
    if (hops == 10)
      FailInvalid("{} redirects {} in a circle; check HF_ENDPOINT", options_.endpoint,
                  subject_.name);
    HttpResponse next = HttpHead(RequestFor(response.redirect));
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (response.headers.contains(name)) next.headers.emplace(name, response.Header(name));
    }
    response = std::move(next);
  }
  return response;
}

std::optional<HubRepository::RemoteFile> HubRepository::Describe(const std::string& revision,
                                                                 const std::string& name,
                                                                 bool required) const {
  RemoteFile file{.url = std::format("{}/{}{}/resolve/{}/{}", options_.endpoint,
                                     subject_.is_model ? "" : "datasets/", subject_.name,
                                     UrlEscape(revision), EscapePath(name))};
  const HttpResponse response = FollowToDescription(file.url);
  if (response.status == 404 && !required) return std::nullopt;
  RequireHubSuccess(response, subject_, options_);
  const auto either = [&](const char* preferred, const char* other) {
    return response.Header(response.headers.contains(preferred) ? preferred : other);
  };
  file.commit = response.Header("x-repo-commit");
  file.etag = either("x-linked-etag", "etag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  const auto size = ParseCount(either("x-linked-size", "content-length"));
  if (!IsPlainFileName(file.commit) || !IsPlainFileName(file.etag) || !size) {
    FailInvalid(
        "{} doesn't answer as the Hub does (no commit, ETag or size for {}); check HF_ENDPOINT",
        options_.endpoint, name);
  }
  file.size = *size;
  return file;
}

fs::path HubRepository::Store(const std::string& name, const RemoteFile& remote,
                              const fs::path& link) {
  if (remote.size > 1'000'000'000 && fs::exists(link))
    options_.progress(name + ": checking the cached copy");
  if (remote.Matches(link)) return link;
  fs::path blob = folder_ / "blobs" / remote.etag;
  const fs::path lock_path = options_.cache / ".locks" / folder_name_ / (remote.etag + ".lock");
  for (const fs::path& path : {blob, lock_path, link}) MakeFolder(path.parent_path());
  const File lock(lock_path, O_RDWR | O_CREAT, 0664);
  while (!lock.TryLock()) {
    options_.progress(std::format("{}: another program is downloading it", name));
    if (!SleepFor(std::chrono::milliseconds(200), options_.stop))
      Fail(ErrorKind::kUnreachable, "stopped");
  }
  if (!remote.Matches(blob)) retries_.Run(name, [&] { Download(name, remote, blob); });
  if (std::error_code error; !fs::equivalent(link, blob, error)) {
    fs::remove(link);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (error) return blob;  // A file system without links.
  }
  return link;
}

void HubRepository::Download(const std::string& name, const RemoteFile& remote,
                             const fs::path& blob) {
  const fs::path partial = blob.string() + ".incomplete";
  const File file(partial, O_WRONLY | O_CREAT | O_APPEND);
  const uint64_t had = file.Size();
  const auto sink = [&](uint64_t offset, std::string_view bytes) {
    if (offset == 0) file.Truncate(0);
    if (offset + bytes.size() > remote.size)
      Fail(ErrorKind::kUnreachable, "it is larger than announced");
    file.Write(bytes);
    if (had > 0 && offset >= had) retries_.NoteProgress();
    options_.progress(DescribeTransfer(name, offset + bytes.size(), remote.size));
  };
  if (had < remote.size) {
    const HttpResponse response = HttpGet(RequestFor(remote.url), had, sink);
    RequireNotTooLarge(response, {name, remote.commit, remote.size}, subject_, options_);
    RequireHubSuccess(response, subject_, options_);
  }
  if (file.Size() < remote.size) Fail(ErrorKind::kUnreachable, "the download ended early");
  if (!remote.Matches(partial)) {
    fs::remove(partial);
    Fail(ErrorKind::kUnreachable, "the download doesn't match its checksum");
  }
  file.Sync();
  RenameDurably(partial, blob);
}

}  // namespace muster
