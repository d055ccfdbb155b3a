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

void CheckLimits(const std::string& role, const v1::Limits& limits) {
  if ((role == "viewer" || role == "worker") && limits.ByteSizeLong() > 0)
    FailInvalid("a {} submits no jobs, so limits would mean nothing; leave them out", role);
  if (limits.slots() < 0) FailInvalid("a limit on slots can't be negative");
}

}  // namespace

grpc::Status ApiService::Submit(Context* context, const v1::SubmitRequest* request, v1::Job* job) {
  return submitters_.Serve(*context, [&] {
    const auto admit = [&] {
      if (request->has_verifies()) return AdmitReplay(*request, JobOf(request->verifies().job()));
      if (request->extends() != 0) return AdmitExtension(*request, JobOf(request->extends()));
      return AdmitSubmission(*request, mirror_);
    };
    *job = engine_.Submit(admit(), ActorOf(*context));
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
  const auto job = request->of_cluster() ? std::nullopt : std::optional(request->job());
  return ServePage(*context, job, [&](Database& database) {
    Fill(list->mutable_events(), database.EventsAfter(job.value_or(0), request->after()));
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
  return submitters_.Serve(*context, [&] {
    engine_.Apply(core::CancelJob{request->job()}, ActorOf(*context));
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Pause(Context* context, const v1::JobRequest* request, v1::Job* job) {
  return submitters_.Serve(*context, [&] {
    engine_.Apply(core::PauseJob{request->job()}, ActorOf(*context));
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Resume(Context* context, const v1::ResumeRequest* request, v1::Job* job) {
  return submitters_.Serve(*context, [&] {
    *job = engine_.Resume(AdmitResume(*request, JobOf(request->job()).spec()), ActorOf(*context));
  });
}

grpc::Status ApiService::Prioritize(Context* context, const v1::PrioritizeRequest* request,
                                    v1::Job* job) {
  return submitters_.Serve(*context, [&] {
    engine_.Apply(AdmitPriority(*request, JobOf(request->job()).spec()), ActorOf(*context));
    *job = JobOf(request->job());
  });
}

grpc::Status ApiService::Delete(Context* context, const v1::DeleteRequest* request, v1::Job* job) {
  return submitters_.Serve(*context, [&] {
    *job = JobOf(request->job());
    engine_.Apply(
        core::DeleteJob{request->job(), request->checkpoints_only(), request->keep_latest()},
        ActorOf(*context));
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
    engine_.Apply(core::DrainNode{request->node(), request->drained()}, ActorOf(*context));
    *node = NodeOf(request->node());
  });
}

grpc::Status ApiService::Forget(Context* context, const v1::ForgetRequest* request,
                                v1::Node* node) {
  return operators_.Serve(*context, [&] {
    *node = NodeOf(request->node());
    engine_.Apply(core::ForgetNode{request->node()}, ActorOf(*context));
  });
}

grpc::Status ApiService::ListOwners(Context* context, const v1::ListOwnersRequest* /*request*/,
                                    v1::OwnerList* list) {
  return viewers_.Serve(*context, [&] {
    engine_.Read([&](const core::Cluster& cluster, Database&) {
      Fill(list->mutable_owners(), cluster.Owners());
    });
    list->set_time(UnixMilliseconds());
  });
}

grpc::Status ApiService::SetLimits(Context* context, const v1::Owner* request, v1::Owner* owner) {
  return operators_.Serve(*context, [&] {
    const v1::CredentialList all = keyring_.List();
    const auto found = std::ranges::find(all.credentials(), request->name(), &v1::Credential::name);
    if (found == all.credentials().end())
      Fail(ErrorKind::kNotFound, "there is no credential {}; `jobctl credentials` shows them",
           Quoted(request->name()));
    CheckLimits(found->role(), request->limits());
    engine_.Apply(core::LimitOwner{request->name(), request->limits()}, ActorOf(*context));
    *owner = OwnerOf(request->name());
  });
}

grpc::Status ApiService::Restore(Context* context, const v1::RestoreRequest* request,
                                 v1::RestoreReply* reply) {
  return submitters_.Serve(*context, [&] {
    const auto [job, was_here] =
        engine_.Restore(AdmitRestore(*request, mirror_, blobs_), ActorOf(*context));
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
    *info->mutable_caller() = keyring_.HolderOf(Gate::TokenOf(*context));
    info->set_webhook_error(webhook_.LastError());
  });
}

grpc::Status ApiService::MeasureLink(Context* context, const v1::LinkRequest* request,
                                     v1::Measurement* measurement) {
  return submitters_.Serve(*context, [&] {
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
  return operators_.Serve(*context, [&] {
    *list = keyring_.List();
    for (v1::Credential& each : *list->mutable_credentials())
      *each.mutable_limits() = OwnerOf(each.name()).limits();
  });
}

grpc::Status ApiService::IssueCredential(Context* context, const v1::Credential* request,
                                         v1::IssuedCredential* issued) {
  return operators_.Serve(*context, [&] {
    const core::Actor by = ActorOf(*context);
    CheckLimits(request->role(), request->limits());
    *issued = keyring_.Issue(*request, by.name);
    // No one has the token until we reply, so no job can come in before the limits do.
    engine_.Apply(core::Announce{"granted", std::format("issued the {} credential {}",
                                                        request->role(), Quoted(request->name()))},
                  by);
    engine_.Apply(core::LimitOwner{request->name(), request->limits()}, by);
  });
}

grpc::Status ApiService::RevokeCredential(Context* context, const v1::Credential* request,
                                          v1::Credential* revoked) {
  return operators_.Serve(*context, [&] {
    const core::Actor by = ActorOf(*context);
    *revoked = keyring_.Revoke(request->name());
    engine_.Apply(core::Announce{"revoked", "revoked the credential " + Quoted(request->name())},
                  by);
  });
}

core::Actor ApiService::ActorOf(const Context& context) const {
  const v1::Credential caller = keyring_.HolderOf(Gate::TokenOf(context));
  return {caller.name(), caller.role() == "operator"};
}

v1::Owner ApiService::OwnerOf(const std::string& name) {
  v1::Owner owner;
  engine_.Read([&](const core::Cluster& cluster, Database&) { owner = cluster.Owner(name); });
  return owner;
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

grpc::Status ApiService::ServePage(const Context& context, std::optional<int64_t> job,
                                   const std::function<void(Database&)>& read) {
  return viewers_.Serve(context, [&] {
    engine_.Read([&](const core::Cluster& cluster, Database& database) {
      if (job) cluster.Job(*job);
      read(database);
    });
  });
}

}  // namespace muster
