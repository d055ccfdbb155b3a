#pragma once

#include "common/rpc/server.h"
#include "coordinator/server/engine.h"
#include "coordinator/server/housekeeper.h"
#include "coordinator/server/keyring.h"
#include "coordinator/server/repairer.h"
#include "coordinator/server/webhook.h"
#include "proto/api.grpc.pb.h"

namespace muster {

class ApiService final : public v1::Coordinator::Service {
 public:
  // `mirror` is checkpoint.mirror for the jobs that name none, or empty.
  ApiService(Engine& engine, const BlobStore& blobs, Keyring& keyring, Housekeeper& housekeeper,
             Repairer& repairer, const Webhook& webhook, std::string mirror)
      : engine_(engine),
        blobs_(blobs),
        keyring_(keyring),
        housekeeper_(housekeeper),
        repairer_(repairer),
        webhook_(webhook),
        mirror_(std::move(mirror)),
        viewers_(keyring.GateFor(Keyring::kPeople)),
        submitters_(keyring.GateFor(Keyring::kSubmitters)),
        operators_(keyring.GateFor(Keyring::kOperator)) {}

  using Context = grpc::ServerContext;
  grpc::Status Submit(Context* context, const v1::SubmitRequest* request, v1::Job* job) override;
  grpc::Status GetJob(Context* context, const v1::JobRequest* request, v1::Job* job) override;
  grpc::Status ListJobs(Context* context, const v1::PageRequest* request,
                        v1::JobList* list) override;
  grpc::Status ListEvents(Context* context, const v1::PageRequest* request,
                          v1::EventList* list) override;
  grpc::Status ListLogs(Context* context, const v1::PageRequest* request,
                        v1::LogList* list) override;
  grpc::Status ListMetrics(Context* context, const v1::PageRequest* request,
                           v1::MetricsList* list) override;
  grpc::Status Cancel(Context* context, const v1::JobRequest* request, v1::Job* job) override;
  grpc::Status Pause(Context* context, const v1::JobRequest* request, v1::Job* job) override;
  grpc::Status Resume(Context* context, const v1::ResumeRequest* request, v1::Job* job) override;
  grpc::Status Prioritize(Context* context, const v1::PrioritizeRequest* request,
                          v1::Job* job) override;
  grpc::Status Delete(Context* context, const v1::DeleteRequest* request, v1::Job* job) override;
  grpc::Status Clean(Context* context, const v1::CleanRequest* request,
                     v1::Unclaimed* removed) override;
  grpc::Status ListNodes(Context* context, const v1::ListNodesRequest* request,
                         v1::NodeList* list) override;
  grpc::Status Drain(Context* context, const v1::DrainRequest* request, v1::Node* node) override;
  grpc::Status Forget(Context* context, const v1::ForgetRequest* request, v1::Node* node) override;
  grpc::Status ListOwners(Context* context, const v1::ListOwnersRequest* request,
                          v1::OwnerList* list) override;
  grpc::Status SetLimits(Context* context, const v1::Owner* request, v1::Owner* owner) override;
  grpc::Status Restore(Context* context, const v1::RestoreRequest* request,
                       v1::RestoreReply* reply) override;
  grpc::Status GetCluster(Context* context, const v1::GetClusterRequest* request,
                          v1::ClusterInfo* info) override;
  grpc::Status MeasureLink(Context* context, const v1::LinkRequest* request,
                           v1::Measurement* measurement) override;
  grpc::Status ListCredentials(Context* context, const v1::ListCredentialsRequest* request,
                               v1::CredentialList* list) override;
  grpc::Status IssueCredential(Context* context, const v1::Credential* request,
                               v1::IssuedCredential* issued) override;
  grpc::Status RevokeCredential(Context* context, const v1::Credential* request,
                                v1::Credential* revoked) override;

 private:
  core::Actor ActorOf(const Context& context) const;
  v1::Owner OwnerOf(const std::string& name);
  v1::Node NodeOf(const std::string& name);
  v1::Job JobOf(int64_t id);
  // Reads a page of rows, having checked that there is such a job if they are of one.
  grpc::Status ServePage(const Context& context, std::optional<int64_t> job,
                         const std::function<void(Database&)>& read);

  Engine& engine_;
  const BlobStore& blobs_;
  Keyring& keyring_;
  Housekeeper& housekeeper_;
  Repairer& repairer_;
  const Webhook& webhook_;
  std::string mirror_;
  Gate viewers_;
  Gate submitters_;
  Gate operators_;
};

}  // namespace muster
