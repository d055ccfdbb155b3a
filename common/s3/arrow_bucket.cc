#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/uri.h>

#include <cstdlib>
#include <filesystem>

#include "common/base/error.h"
#include "common/s3/bucket.h"

namespace muster {
namespace {

// Empty if none is set.
std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return "";
}

class ArrowBucket final : public Bucket {
 public:
  explicit ArrowBucket(std::string name) : name_(std::move(name)) {
    Require(arrow::fs::EnsureS3Initialized(), "");
    // With no region and no server of its own, Arrow asks AWS where the bucket is.
    const std::string region = FirstVariable({"AWS_REGION", "AWS_DEFAULT_REGION"});
    arrow::fs::S3Options options =
        Get(arrow::fs::S3Options::FromUri(
                std::format("s3://{}{}{}", arrow::util::UriEscape(name_),
                            region.empty() ? "" : "?region=", arrow::util::UriEscape(region))),
            "");
    // In the background it would hold a whole checkpoint in memory, if the link is the slower.
    options.background_writes = false;
    options.connect_timeout = 10;
    options.request_timeout = 60;
    options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsStandardRetryStrategy(3);
    options.tls_ca_file_path = FirstVariable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
    // The library's own list is in the environment that it was installed in, which a package lacks.
    for (const char* path :
         {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
      if (options.tls_ca_file_path.empty() && std::filesystem::exists(path))
        options.tls_ca_file_path = path;
    }
    files_ = Get(arrow::fs::S3FileSystem::Make(options), "");
  }

  std::vector<Entry> List(const std::string& folder) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = PathOf(folder);
    selector.allow_not_found = true;
    std::vector<Entry> entries;
    for (const arrow::fs::FileInfo& info : Get(files_->GetFileInfo(selector), folder)) {
      entries.push_back({info.base_name(), info.IsDirectory(),
                         static_cast<uint64_t>(info.IsFile() ? info.size() : 0),
                         info.mtime().time_since_epoch().count()});
    }
    return entries;
  }

  bool Read(const std::string& key, const std::function<void(std::string_view)>& take) override {
    const arrow::fs::FileInfo info = Get(files_->GetFileInfo(PathOf(key)), key);
    if (!info.IsFile()) return false;
    const auto stream = Get(files_->OpenInputStream(info), key);
    for (std::shared_ptr<arrow::Buffer> piece;
         (piece = Get(stream->Read(16 << 20), key))->size() > 0;)
      take(std::string_view(*piece));
    return true;
  }

  void Write(const std::string& key, const std::function<std::string_view()>& next) override {
    const auto stream = Get(files_->OpenOutputStream(PathOf(key)), key);
    try {
      for (std::string_view piece; !(piece = next()).empty();) Require(stream->Write(piece), key);
      Require(stream->Close(), key);
    } catch (const std::exception&) {
      // Its destructor would otherwise make an object of the pieces so far.
      [[maybe_unused]] const arrow::Status aborted = stream->Abort();
      throw;
    }
  }

  void Remove(const std::string& key) override { Require(files_->DeleteFile(PathOf(key)), key); }

 private:
  std::string PathOf(const std::string& key) const {
    return key.empty() ? name_ : name_ + "/" + key;
  }

  void Require(const arrow::Status& status, const std::string& key) const {
    if (status.ok()) return;
    Fail(ErrorKind::kSystem,
         "can't use s3://{}: {}; check that the bucket exists, and AWS_ENDPOINT_URL, "
         "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
         PathOf(key), status.message());
  }

  template <typename Value>
  Value Get(arrow::Result<Value> result, const std::string& key) const {
    Require(result.status(), key);
    return std::move(result).ValueUnsafe();
  }

  const std::string name_;
  std::shared_ptr<arrow::fs::S3FileSystem> files_;
};

}  // namespace

void MusterOpenBucket(const std::string& name, std::shared_ptr<Bucket>& bucket) {
  bucket = std::make_shared<ArrowBucket>(name);
}

}  // namespace muster
