#include "jobctl/client.h"

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/base/waiting.h"
#include "common/records/records.h"
#include "common/rpc/blob_client.h"
#include "proto/api.grpc.pb.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using Stub = v1::Coordinator::Stub;

template <typename Request>
Request For(int64_t job) {
  Request request;
  request.set_job(job);
  return request;
}

Credentials LoadConfig(const fs::path& path) {
  if (!fs::exists(path)) {
    Fail(ErrorKind::kUnreachable,
         "no cluster is set up ({} doesn't exist); run `jobctl up`, or point --config or "
         "JOBCTL_CONFIG at a coordinator's client.yaml",
         path.string());
  }
  return Credentials::Load(path);
}

// For calls that are safe to repeat, once the coordinator is known to have been there.
void Persist(const std::function<void()>& attempt) {
  for (int failures = 0;; std::this_thread::sleep_for(500ms)) {
    try {
      attempt();
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable || ++failures > 60) throw;
    }
  }
}

// As Persist, but a failure counts only if the try neither began nor ended further on than those
// before it. The end alone would mislead, as an upload reports bytes that may yet be lost.
void PersistWhileMoving(const std::function<void(const TransferOptions&)>& transfer,
                        const Client::Progress& progress) {
  uint64_t furthest_start = 0;
  uint64_t furthest_end = 0;
  Clock::time_point stalled_since;
  for (int failures = 0;;) {
    uint64_t start = 0;
    uint64_t end = 0;
    try {
      transfer({.progress = [&](uint64_t done) {
        if (start == 0) start = done;
        end = done;
        progress(done);
      }});
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable) throw;
      failures = start > furthest_start || end > furthest_end ? 0 : failures + 1;
      furthest_start = std::max(furthest_start, start);
      furthest_end = std::max(furthest_end, end);
      if (failures <= 1) stalled_since = Clock::now();
      // Each try at a frozen coordinator may take seconds, so the time is limited too.
      if (failures > 60 || Clock::now() - stalled_since > 45s) throw;
    }
    if (failures > 0) std::this_thread::sleep_for(500ms);
  }
}

}  // namespace

struct Client::Channel {
  explicit Channel(const Credentials& credentials)
      : connection(Connection::ToCoordinator(credentials)) {}

  template <typename Request, typename Reply>
  Reply Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
             const Request& request) {
    for (int tries = 1;; ++tries) {
      const auto context = connection.NewContext();
      context->set_deadline(std::chrono::system_clock::now() + 15s);
      Reply reply;
      const grpc::Status status = (stub.*method)(context.get(), request, &reply);
      // Over the credential's rate of calls, as a backup of thousands of jobs may be.
      if (status.error_code() != grpc::RESOURCE_EXHAUSTED || tries == 5) {
        connection.Require(status);
        return reply;
      }
      std::this_thread::sleep_for(100ms);
    }
  }

  template <typename Reply, typename Row>
  std::vector<Row> AllPages(grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                         const v1::PageRequest&, Reply*),
                            v1::PageRequest request, int64_t after,
                            const google::protobuf::RepeatedPtrField<Row>& (Reply::*rows_of)()
                                const,
                            int64_t (Row::*key)() const) {
    for (std::vector<Row> rows;; after = (rows.back().*key)()) {
      request.set_after(after);
      const Reply reply = Call(method, request);
      const auto& page = (reply.*rows_of)();
      if (page.empty()) return rows;
      rows.insert(rows.end(), page.begin(), page.end());
    }
  }

  Connection connection;
  Stub stub{connection.channel()};
};

fs::path ConfigPath(const std::string& flag) {
  if (!flag.empty()) return flag;
  if (const auto path = GetEnv("JOBCTL_CONFIG")) return *path;
  return UserFolder("XDG_CONFIG_HOME", ".config") / "muster" / "client.yaml";
}

Client::Client(const fs::path& config) : channel_(std::make_unique<Channel>(LoadConfig(config))) {}

Client::~Client() = default;

v1::Job Client::Submit(const v1::SubmitRequest& request) const {
  v1::Job job;
  Persist([&] { job = channel_->Call(&Stub::Submit, request); });
  return job;
}

v1::Job Client::Job(int64_t id) const {
  return channel_->Call(&Stub::GetJob, For<v1::JobRequest>(id));
}
v1::Job Client::Cancel(int64_t id) const {
  return channel_->Call(&Stub::Cancel, For<v1::JobRequest>(id));
}
v1::Job Client::Pause(int64_t id) const {
  return channel_->Call(&Stub::Pause, For<v1::JobRequest>(id));
}

v1::Job Client::Resume(const v1::ResumeRequest& request) const {
  return channel_->Call(&Stub::Resume, request);
}

v1::Unclaimed Client::Clean() const { return channel_->Call(&Stub::Clean, v1::CleanRequest()); }

v1::Job Client::Prioritize(int64_t id, int64_t priority) const {
  auto request = For<v1::PrioritizeRequest>(id);
  request.set_priority(priority);
  return channel_->Call(&Stub::Prioritize, request);
}

v1::Job Client::Delete(int64_t id, bool checkpoints_only, bool keep_latest) const {
  auto request = For<v1::DeleteRequest>(id);
  request.set_checkpoints_only(checkpoints_only);
  request.set_keep_latest(keep_latest);
  return channel_->Call(&Stub::Delete, request);
}

v1::NodeList Client::Nodes() const {
  return channel_->Call(&Stub::ListNodes, v1::ListNodesRequest());
}

v1::Node Client::Drain(const std::string& node, bool drained) const {
  v1::DrainRequest request;
  request.set_node(node);
  request.set_drained(drained);
  return channel_->Call(&Stub::Drain, request);
}

v1::Node Client::Forget(const std::string& node) const {
  v1::ForgetRequest request;
  request.set_node(node);
  return channel_->Call(&Stub::Forget, request);
}

v1::OwnerList Client::Owners() const {
  return channel_->Call(&Stub::ListOwners, v1::ListOwnersRequest());
}

v1::Owner Client::SetLimits(const v1::Owner& owner) const {
  return channel_->Call(&Stub::SetLimits, owner);
}

v1::RestoreReply Client::Restore(const v1::RestoreRequest& request) const {
  v1::RestoreReply reply;
  Persist([&] { reply = channel_->Call(&Stub::Restore, request); });
  return reply;
}

v1::ClusterInfo Client::Cluster() const {
  return channel_->Call(&Stub::GetCluster, v1::GetClusterRequest());
}

v1::Measurement Client::MeasureLink(const std::string& from, const std::string& to) const {
  v1::LinkRequest request;
  request.set_from(from);
  request.set_to(to);
  return channel_->Call(&Stub::MeasureLink, request);
}

v1::CredentialList Client::ListCredentials() const {
  return channel_->Call(&Stub::ListCredentials, v1::ListCredentialsRequest());
}

v1::IssuedCredential Client::Issue(const v1::Credential& credential) const {
  return channel_->Call(&Stub::IssueCredential, credential);
}

v1::Credential Client::Revoke(const v1::Credential& credential) const {
  return channel_->Call(&Stub::RevokeCredential, credential);
}

std::vector<v1::Job> Client::Jobs() const {
  return channel_->AllPages(&Stub::ListJobs, {}, 0, &v1::JobList::jobs, &v1::Job::id);
}

std::vector<v1::Event> Client::Events(int64_t job, int64_t after_id) const {
  return channel_->AllPages(&Stub::ListEvents, For<v1::PageRequest>(job), after_id,
                            &v1::EventList::events, &v1::Event::id);
}

std::vector<v1::Event> Client::ClusterEvents() const {
  v1::PageRequest request;
  request.set_of_cluster(true);
  return channel_->AllPages(&Stub::ListEvents, request, 0, &v1::EventList::events, &v1::Event::id);
}

std::vector<v1::LogLine> Client::Logs(int64_t job, int64_t after_id,
                                      std::optional<int> rank) const {
  auto request = For<v1::PageRequest>(job);
  if (rank) request.set_rank(*rank);
  return channel_->AllPages(&Stub::ListLogs, request, after_id, &v1::LogList::lines,
                            &v1::LogLine::id);
}

std::vector<v1::StepMetrics> Client::Metrics(int64_t job, int64_t after_step) const {
  return channel_->AllPages(&Stub::ListMetrics, For<v1::PageRequest>(job), after_step,
                            &v1::MetricsList::rows, &v1::StepMetrics::step);
}

void Client::Upload(const v1::Blob& blob, const fs::path& path, const Progress& progress) const {
  const auto upload = [&](const TransferOptions& options) {
    UploadBlob(channel_->connection, blob, path, options);
  };
  PersistWhileMoving(upload, progress);
}

void Client::Download(const v1::Blob& blob, const BlobStore& store,
                      const Progress& progress) const {
  const auto download = [&](const TransferOptions& options) {
    DownloadBlob(channel_->connection, blob, BlobReceiver::PartialPath(store, blob),
                 store.PathOf(blob), options);
  };
  PersistWhileMoving(download, progress);
}

std::string Client::ReadOutput(const v1::Job& job, std::string_view name) const {
  const auto file = FindFile(job.result().outputs(), name);
  if (!file) return "";
  const TemporaryFolder folder;
  const BlobStore store(folder.path());
  Download(file->blob(), store, [](uint64_t) {});
  return ReadFile(store.PathOf(file->blob()));
}

}  // namespace muster
