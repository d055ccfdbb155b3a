#include "coordinator/server/api_service.h"

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/program.h"
#include "common/rpc/client.h"
#include "coordinator/server/admission.h"
#include "proto/worker.grpc.pb.h"

namespace muster {
namespace {

template <typename Field, typename Rows>
void Fill(Field* field, const Rows& rows) {
  field->Assign(rows.begin(), rows.end());
}

}  // namespace

grpc::Status ApiService::Submit(Context* context, const v1::SubmitRequest* request, v1::Job* job) {
  return operators_.Serve(*context, [&] {
    *job = engine_.Submit(request->extends() == 0
                              ? AdmitSubmission(*request, mirror_)
                              : AdmitExtension(*request, JobOf(request->extends())));
  });
}

grpc::Status ApiService::GetJob(Context* context, const v1::JobRequest* request, v1::Job* job) {
  return viewers_.Serve(*context, [&] { *job = JobOf(request->job()); });
}

grpc::Status ApiService::ListJobs(Context* context, const v1::PageRequest* request,
                                  v1::JobList* list) {
  return viewers_.Serve(*context, [&] {
    engine_.Read([&](const core::Cluster& cluster, Database&) {
      Fill(list->mutable_jobs(), cluster.JobsAfter(request->after(), 200));
    });
  });
}

grpc::Status ApiService::ListEvents(Context* context, const v1::PageRequest* request,
                                    v1::EventList* list) {
  return ServePage(*context, request->job(), [&](Database& database) {
    Fill(list->mutable_events(), database.EventsAfter(request->job(), request->after()));
  });
}

grpc::Status ApiService::ListLogs(Context* context, const v1::PageRequest* request,
                                  v1::LogList* list) {
  return ServePage(*context, request->job(), [&](Database& database) {
    const auto rank = request->has_rank() ? std::optional(request->rank()) : std::nullopt;
    Fill(list->mutable_lines(), database.LogsAfter(request->job(), request->after(), rank));
  });
}

grpc::Status ApiService::ListMetrics(Context* context, const v1::PageRequest* request,
                                     v1::MetricsList* list) {
  return ServePage(*context, request->job(), [&](Database& database) {
    Fill(list->mutable_rows(), database.MetricsAfter(request->job(), request->after()));
  });
}

grpc::Status ApiService::Cancel(Context* context, const v1::JobRequest* request, v1::Job* job) {
  return operators_.Serve(*context, [&] {
    engine_.Apply(core::CancelJob{request->job()});
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Pause(Context* context, const v1::JobRequest* request, v1::Job* job) {
  return operators_.Serve(*context, [&] {
    engine_.Apply(core::PauseJob{request->job()});
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Resume(Context* context, const v1::ResumeRequest* request, v1::Job* job) {
  return operators_.Serve(*context, [&] {
    engine_.Apply(AdmitResume(*request, JobOf(request->job()).spec()));
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Delete(Context* context, const v1::DeleteRequest* request, v1::Job* job) {
  return operators_.Serve(*context, [&] {
    *job = JobOf(request->job());
    engine_.Apply(core::DeleteJob{request->job(), request->checkpoints_only()});
  });
}

grpc::Status ApiService::Clean(Context* context, const v1::CleanRequest* /*request*/,
                               v1::Unclaimed* removed) {
  return operators_.Serve(*context, [&] { *removed = housekeeper_.Clean(); });
}

grpc::Status ApiService::ListNodes(Context* context, const v1::ListNodesRequest* /*request*/,
                                   v1::NodeList* list) {
  return viewers_.Serve(*context, [&] {
    engine_.Read([&](const core::Cluster& cluster, Database&) {
      Fill(list->mutable_nodes(), cluster.Nodes());
    });
    list->set_time(UnixMilliseconds());
  });
}

grpc::Status ApiService::Drain(Context* context, const v1::DrainRequest* request, v1::Node* node) {
  return operators_.Serve(*context, [&] {
    engine_.Apply(core::DrainNode{request->node(), request->drained()});
    *node = NodeOf(request->node());
  });
}

grpc::Status ApiService::Restore(Context* context, const v1::RestoreRequest* request,
                                 v1::RestoreReply* reply) {
  return operators_.Serve(*context, [&] {
    const auto [job, was_here] = engine_.Restore(AdmitRestore(*request, mirror_, blobs_));
    *reply->mutable_job() = job;
    reply->set_was_here(was_here);
  });
}

grpc::Status ApiService::GetCluster(Context* context, const v1::GetClusterRequest* /*request*/,
                                    v1::ClusterInfo* info) {
  return viewers_.Serve(*context, [&] {
    const fs::space_info space = fs::space(blobs_.folder());
    info->set_version(Version());
    info->set_time(UnixMilliseconds());
    info->set_web_address(keyring_.WebAddress());
    info->set_web_tls(!Address::Parse(info->web_address()).IsLoopback());
    info->set_disk_bytes(space.capacity);
    info->set_free_disk_bytes(space.available);
    housekeeper_.Describe(*info);
    repairer_.Describe(*info);
  });
}

grpc::Status ApiService::MeasureLink(Context* context, const v1::LinkRequest* request,
                                     v1::Measurement* measurement) {
  return operators_.Serve(*context, [&] {
    const std::string from = NodeOf(request->from()).blob_address();
    v1::MeasureRequest order;
    order.set_address(NodeOf(request->to()).blob_address());
    const Connection sender = Connection::ToWorker(keyring_.PeerCredentials(), from);
    const auto call = sender.NewContext();
    call->set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(8));
    try {
      sender.Require(
          v1::Probes::NewStub(sender.channel())->Measure(call.get(), order, measurement));
    } catch (const Error& error) {
      measurement->set_error(std::format("the coordinator couldn't ask it: {}", error.what()));
    }
  });
}

grpc::Status ApiService::ListCredentials(Context* context,
                                         const v1::ListCredentialsRequest* /*request*/,
                                         v1::CredentialList* list) {
  return operators_.Serve(*context, [&] { *list = keyring_.List(); });
}

grpc::Status ApiService::IssueCredential(Context* context, const v1::Credential* request,
                                         v1::IssuedCredential* issued) {
  return operators_.Serve(*context, [&] { *issued = keyring_.Issue(*request); });
}

grpc::Status ApiService::RevokeCredential(Context* context, const v1::Credential* request,
                                          v1::Credential* revoked) {
  return operators_.Serve(*context, [&] { *revoked = keyring_.Revoke(request->name()); });
}

v1::Node ApiService::NodeOf(const std::string& name) {
  std::vector<v1::Node> nodes;
  engine_.Read([&](const core::Cluster& cluster, Database&) { nodes = cluster.Nodes(); });
  const auto found = std::ranges::find(nodes, name, &v1::Node::name);
  if (found == nodes.end())
    Fail(ErrorKind::kNotFound, "there is no node {}; `jobctl nodes` shows them", Quoted(name));
  return *found;
}

v1::Job ApiService::JobOf(int64_t id) {
  v1::Job job;
  engine_.Read([&](const core::Cluster& cluster, Database&) { job = cluster.Job(id); });
  return job;
}

grpc::Status ApiService::ServePage(const Context& context, int64_t job,
                                   const std::function<void(Database&)>& read) {
  return viewers_.Serve(context, [&] {
    engine_.Read([&](const core::Cluster& cluster, Database& database) {
      cluster.Job(job);
      read(database);
    });
  });
}

}  // namespace muster
