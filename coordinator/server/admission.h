// What the API makes of a job before the core sees it. jobctl has checked all this, but it isn't
// the only possible caller. Each throws kInvalid.
#pragma once

#include "common/blobs/blob_store.h"
#include "coordinator/core/events.h"
#include "proto/api.pb.h"

namespace muster {

// `mirror` is the coordinator's --mirror, or empty.
core::SubmitJob AdmitSubmission(const v1::SubmitRequest& request, const std::string& mirror);
// For a request that extends `finished`. It may also throw kRefused.
core::SubmitJob AdmitExtension(const v1::SubmitRequest& request, const v1::Job& finished);
// Likewise for one that verifies `original`.
core::SubmitJob AdmitReplay(const v1::SubmitRequest& request, const v1::Job& original);
core::RestoreJob AdmitRestore(const v1::RestoreRequest& request, const std::string& mirror,
                              const BlobStore& blobs);
core::PrioritizeJob AdmitPriority(const v1::PrioritizeRequest& request, const v1::JobSpec& spec);
// `spec` is the job's as it stands.
core::ResumeJob AdmitResume(const v1::ResumeRequest& request, const v1::JobSpec& spec);

}  // namespace muster
