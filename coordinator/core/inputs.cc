#include "coordinator/core/inputs.h"

#include <algorithm>
#include <set>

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

// Null unless it has succeeded. Until then the job waits, or fails if there is no hope.
const v1::Job* AwaitEarlier(Turn& turn, JobEntry& job, int64_t id, const std::string& needed,
                            const std::string& key) {
  const auto found = turn.state.jobs.find(id);
  if (found == turn.state.jobs.end()) {
    Stop(turn, job, v1::FAILED,
         std::format("job {}, whose {} it needs, was deleted; submit it again with another {}", id,
                     needed, key));
    return nullptr;
  }
  const v1::Job& earlier = found->second.record;
  if (earlier.has_replay()) {
    Stop(turn, job, v1::FAILED,
         std::format("job {} only verifies job {}, and has no {}; submit it again with another {}",
                     id, earlier.replay().job(), needed, key));
    return nullptr;
  }
  if (earlier.state() == v1::SUCCEEDED) return &earlier;
  if (earlier.state() == v1::FAILED || earlier.state() == v1::CANCELLED) {
    Stop(turn, job, v1::FAILED,
         std::format(
             "job {0}, whose {3} it needs, is {1}; `jobctl resume {0}`, then `jobctl resume {2}`",
             id, v1::JobState_Name(earlier.state()), job.id(), needed));
  } else if (!AwaitsHub(job.settings, job.record.inputs())) {
    turn.SetReason(job, std::format("waiting for the {} of job {}", needed, id));
  }
  return nullptr;
}

// Empty if the child holds out nothing that its parent trained on, as far as their keys tell.
std::string DoubtAboutSplit(const JobEntry& child, const JobEntry& parent) {
  const DataSettings& own = child.settings.data;
  const DataSettings& before = parent.settings.data;
  const auto held_out = [](const DataSettings& data) {
    return data.parts.test.fraction + (data.trains ? data.parts.validation.fraction : 0);
  };
  const auto files_of = [](const JobEntry& job) {
    std::set<std::string> files;
    for (const Corpus& corpus : job.settings.data.parts.train.corpora) {
      if (corpus.origin != Corpus::Origin::kLocal) files.insert(corpus.path);
    }
    for (const v1::File& file : job.record.inputs().train()) {
      if (CorpusOf(job.settings.data.parts.train, file.corpus()).origin == Corpus::Origin::kLocal)
        files.insert(file.blob().sha256());
    }
    return files;
  };
  const std::set<std::string> files = files_of(child);
  const std::set<std::string> earlier = files_of(parent);
  const auto is_shared = [&](const std::string& file) { return earlier.contains(file); };
  if (std::ranges::none_of(files, is_shared) || held_out(own) == 0) return "";
  if (own.split_seed != before.split_seed) return "data.split_seed differs";
  if (held_out(own) > held_out(before) + 1e-9) return "it holds out a larger share";
  if (files != earlier) return "its training files differ in part";
  if (own.reading.group != before.reading.group) return "data.group differs";
  return own.reading.rules != before.reading.rules ? "data.rules differs" : "";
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

void RequireSourceJobs(const State& state, const JobSettings& settings,
                       const v1::JobInputs& inputs) {
  if (const auto& source = settings.model.from_job;
      source && inputs.model().empty() && !FindJob(state, source->job).settings.Trains())
    FailInvalid("model.from: job {} trains nothing; name the job or model that it starts from",
                source->job);
  for (const AwaitedCorpus& each : AwaitedCorpora(settings, inputs)) {
    const JobSettings& earlier = FindJob(state, each.job).settings;
    if (earlier.IsCommand() || !earlier.data.tested)
      FailInvalid("data.{}: job {} writes no predictions; name one of kind: generate",
                  NameOf(each.part), each.job);
  }
}

void InheritSplit(Turn& turn, JobEntry& job) {
  const std::optional<JobSource> source = job.settings.model.from_job;
  if (!source || !turn.state.jobs.contains(source->job)) return;
  const JobEntry& parent = turn.state.jobs.at(source->job);
  if (!job.record.spec().data().has_split_seed()) {
    v1::JobSpec& spec = *turn.Change(job).mutable_spec();
    spec.mutable_data()->set_split_seed(parent.settings.data.split_seed);
    job.settings = SettingsOf(spec);
  }
  if (const std::string doubt = DoubtAboutSplit(job, parent); !doubt.empty()) {
    turn.Note(job, "warning",
              std::format("this job may hold out examples that job {} trained on, since {}; give "
                          "both the same split, or files of their own to test on",
                          source->job, doubt));
  }
}

void FollowSourceJobs(Turn& turn, JobEntry& job) {
  if (const auto source = job.settings.model.from_job;
      source && job.record.inputs().model().empty()) {
    const v1::Job* earlier = AwaitEarlier(turn, job, source->job, "model", "model.from");
    if (earlier == nullptr) return;
    Inherit(turn, job, *earlier, source->which);
  }
  for (const auto& [part, place, id] : AwaitedCorpora(job.settings, job.record.inputs())) {
    const v1::Job* earlier = AwaitEarlier(turn, job, id, "predictions", "data." + NameOf(part));
    if (earlier == nullptr) return;
    v1::File file = FindFile(earlier->result().outputs(), kPredictionsFile).value_or(v1::File());
    if (!file.has_blob()) {
      Stop(turn, job, v1::FAILED,
           std::format("job {} wrote no predictions; submit it again with other data", id));
      return;
    }
    file.set_name(std::format("job:{}/{}", id, kPredictionsFile));
    file.set_corpus(place);
    *FilesOf(*turn.Change(job).mutable_inputs(), part).Add() = file;
    turn.Note(job, "fetched",
              std::format("from job {}, {} for data.{}", id,
                          Count(earlier->result().test().examples(), "prediction"), NameOf(part)));
  }
}

bool HasInputs(const JobEntry& job) {
  if (IsCommand(job.record.spec())) return true;
  const v1::JobInputs& inputs = job.record.inputs();
  return !inputs.model().empty() && !AwaitsHub(job.settings, inputs) &&
         AwaitedCorpora(job.settings, inputs).empty();
}

}  // namespace muster::core
