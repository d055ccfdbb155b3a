#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/blobs/blob_store.h"
#include "proto/api.pb.h"

namespace muster {

// `flag` if it is not empty, else JOBCTL_CONFIG, else client.yaml in the user's configuration
// folder.
fs::path ConfigPath(const std::string& flag);

// The coordinator's API. Every method throws the Error that its failure stands for.
class Client {
 public:
  using Progress = std::function<void(uint64_t done)>;

  explicit Client(const fs::path& config);
  ~Client();

  v1::Job Submit(const v1::SubmitRequest& request) const;
  v1::Job Job(int64_t id) const;
  v1::Job Cancel(int64_t id) const;
  v1::Job Pause(int64_t id) const;
  v1::Job Resume(const v1::ResumeRequest& request) const;
  v1::Job Prioritize(int64_t id, int64_t priority) const;
  v1::Job Delete(int64_t id, bool checkpoints_only, bool keep_latest = false) const;
  v1::Unclaimed Clean() const;
  v1::NodeList Nodes() const;
  v1::Node Drain(const std::string& node, bool drained) const;
  v1::Node Forget(const std::string& node) const;
  v1::OwnerList Owners() const;
  v1::Owner SetLimits(const v1::Owner& owner) const;
  v1::RestoreReply Restore(const v1::RestoreRequest& request) const;
  v1::ClusterInfo Cluster() const;
  v1::Measurement MeasureLink(const std::string& from, const std::string& to) const;
  v1::CredentialList ListCredentials() const;
  v1::IssuedCredential Issue(const v1::Credential& credential) const;
  v1::Credential Revoke(const v1::Credential& credential) const;

  // Each reads every page.
  std::vector<v1::Job> Jobs() const;
  std::vector<v1::Event> Events(int64_t job, int64_t after_id = 0) const;
  std::vector<v1::Event> ClusterEvents() const;
  std::vector<v1::LogLine> Logs(int64_t job, int64_t after_id, std::optional<int> rank) const;
  std::vector<v1::StepMetrics> Metrics(int64_t job, int64_t after_step = 0) const;

  // Both go on where they stopped after a short outage, however many there are.
  void Upload(const v1::Blob& blob, const fs::path& path, const Progress& progress) const;
  void Download(const v1::Blob& blob, const BlobStore& store, const Progress& progress) const;
  // For a small file of a job's results. Empty if the job has none of that name.
  std::string ReadOutput(const v1::Job& job, std::string_view name) const;

 private:
  struct Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace muster
