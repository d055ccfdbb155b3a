#include "coordinator/core/inputs.h"

#include "common/base/text.h"
#include "common/job/sources.h"
#include "common/models/model_files.h"
#include "common/records/records.h"
#include "coordinator/core/membership.h"

namespace muster::core {
namespace {

void Inherit(Turn& turn, JobEntry& job, const v1::Job& source, const std::string& which) {
  const v1::ExportedModel model = ModelOf(source.result(), which);
  v1::JobInputs& inputs = *turn.Change(job).mutable_inputs();
  *inputs.mutable_model() = model.files();
  if (FindFile(model.files(), kAdapterConfigFile)) {
    for (const v1::File& file : BaseFilesFor(model.files(), source.inputs()))
      *inputs.add_model() = file;
  }
  inputs.set_model_license(source.inputs().model_license());
  v1::Ancestor& parent = *inputs.add_ancestors();
  parent.set_job(source.id());
  parent.set_name(source.spec().name());
  parent.set_from(source.spec().model().from());
  parent.set_weights_sha256(model.weights_sha256());
  inputs.mutable_ancestors()->MergeFrom(source.inputs().ancestors());
  turn.Note(
      job, "fetched",
      std::format("from job {}, {}", source.id(), DescribeWeights(source.result(), model.step())));
}

}  // namespace

void Handle(Turn& turn, const HubFetch& fetch) {
  JobEntry& job = FindJob(turn.state, fetch.job);
  if (!job.Active() || !AwaitsHub(job.settings, job.record.inputs())) return;
  if (fetch.error) {
    Stop(turn, job, v1::FAILED, *fetch.error);
  } else if (!fetch.fetched) {
    turn.SetReason(job, "fetching " + fetch.progress);
  } else {
    const v1::JobInputs& fetched = *fetch.fetched;
    turn.Change(job).mutable_inputs()->MergeFrom(fetched);
    turn.effects.rows.hub_tokens[job.id()] = "";
    if (!fetched.model().empty())
      turn.Note(job, "fetched",
                std::format("{} at commit {:.12}", job.record.spec().model().from(),
                            fetched.model_commit()));
    for (const Part part : kParts) {
      if (const FileList& files = FilesOf(fetched, part); !files.empty())
        turn.Note(job, "fetched",
                  std::format("{} of data.{}, from {}", Count(files.size(), "file"), NameOf(part),
                              files[0].name()));
    }
  }
}

void RequireSourceJob(const State& state, const ModelSettings& model) {
  const std::optional<JobSource>& source = model.from_job;
  if (!source) return;
  const JobSettings& earlier = FindJob(state, source->job).settings;
  if (!earlier.Trains())
    FailInvalid("model.from: job {} trains nothing; name the job or model that it starts from",
                source->job);
}

void FollowSourceJob(Turn& turn, JobEntry& job) {
  if (!job.record.inputs().model().empty()) return;
  const std::optional<JobSource>& source = job.settings.model.from_job;
  if (!source) return;
  const auto found = turn.state.jobs.find(source->job);
  if (found == turn.state.jobs.end()) {
    Stop(turn, job, v1::FAILED,
         std::format(
             "job {}, whose model it needs, was deleted; submit it again with another model.from",
             source->job));
    return;
  }
  const v1::Job& earlier = found->second.record;
  if (earlier.state() == v1::SUCCEEDED) {
    Inherit(turn, job, earlier, source->which);
  } else if (earlier.state() == v1::FAILED || earlier.state() == v1::CANCELLED) {
    Stop(turn, job, v1::FAILED,
         std::format(
             "job {0}, whose model it needs, is {1}; `jobctl resume {0}`, then `jobctl resume {2}`",
             earlier.id(), v1::JobState_Name(earlier.state()), job.id()));
  } else if (!AwaitsHub(job.settings, job.record.inputs())) {
    turn.SetReason(job, std::format("waiting for the model of job {}", earlier.id()));
  }
}

bool HasInputs(const JobEntry& job) {
  if (IsCommand(job.record.spec())) return true;
  return !job.record.inputs().model().empty() && !AwaitsHub(job.settings, job.record.inputs());
}

}  // namespace muster::core
