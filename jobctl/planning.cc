#include "jobctl/planning.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/hub/hub.h"
#include "common/job/layout_keys.h"
#include "common/os/contents.h"
#include "common/os/process.h"
#include "common/records/records.h"

namespace muster {
namespace {

Json ConfigAmong(std::span<const NamedPath> files) {
  return ReadJsonObject({"config.json", FindNamed(files, "config.json").value_or("config.json")});
}

Json ConfigOnHub(ModelSettings model) {
  model.random_init = true;  // So that no weights are fetched.
  return ConfigAmong(FetchHubModel(model, HubOptions::FromEnvironment()).files);
}

// Of the model that a job starts from, or that it leaves.
Json ConfigOnCluster(const Client& client, const v1::Job& job, bool at_end) {
  auto file = at_end ? FindFile(job.result().files(), "config.json") : std::nullopt;
  if (!file) file = FindFile(job.inputs().model(), "config.json");
  if (file) {
    const TemporaryFolder scratch;
    const BlobStore store(scratch.path() / "blobs");
    client.Download(file->blob(), store, [](uint64_t) {});
    return ReadJsonObject({"config.json", store.PathOf(file->blob())});
  }
  const ModelSettings model = SettingsOf(job.spec()).model;
  return model.from_job ? ConfigOnCluster(client, client.Job(model.from_job->job), /*at_end=*/true)
                        : ConfigOnHub(model);
}

std::optional<Workload> ReadLengths(const JobFile& job) {
  const fs::path trainer = SiblingProgram("muster-trainer");
  const auto is_elsewhere = [&](Part part) {
    const PartSettings& own = job.settings.data.parts[part];
    return own.Has(Corpus::Origin::kHub) || own.Has(Corpus::Origin::kJob);
  };
  if (!fs::exists(trainer) || std::ranges::any_of(kParts, is_elsewhere)) return std::nullopt;
  const TemporaryFolder scratch;
  WriteFileAtomically(scratch.path() / "job", SpecToJson(job.spec).dump());
  const File output(scratch.path() / "lengths", O_WRONLY | O_CREAT);
  const int status = Reap(Spawn(
      {.arguments = {trainer, "lengths", "--", scratch.path() / "job", job.path},
       .descriptors = {{output.descriptor(), STDOUT_FILENO}, {STDERR_FILENO, STDERR_FILENO}}}));
  if (status != 0)
    FailInvalid("can't plan without reading the data: muster-trainer {}", DescribeExit(status));
  return Workload::FromJson(ReadJsonObject({"the lengths", scratch.path() / "lengths"}));
}

std::vector<v1::Node> NodesOf(const Client& client) {
  const v1::NodeList list = client.Nodes();
  return {list.nodes().begin(), list.nodes().end()};
}

void RefuseIfSo(const std::string& why) {
  if (!why.empty()) Fail(ErrorKind::kRefused, "{}", why);
}

// A faulty model or source job is for others to report.
PeekedConfig PeekConfig(const std::function<Client()>& connect, const JobFile& job,
                        const LocalInputs& inputs) {
  try {
    const auto source = job.settings.model.from_job;
    if (!source || !connect) return PeekModelConfig(job.settings.model, inputs);
    const Client client = connect();
    return {ConfigOnCluster(client, client.Job(source->job), /*at_end=*/true)};
  } catch (const Error& error) {
    return {.why_not = error.what()};
  }
}

void WarnIfSlow(const std::function<Client()>& connect, const JobFile& job,
                const LocalInputs& inputs) {
  if (!job.settings.Trains() || job.settings.resources.min_ranks == 1) return;
  const std::optional<Hardware> hardware = HardwareFor(job.settings.resources, NodesOf(connect()));
  const std::optional<Json> config =
      hardware ? PeekConfig(connect, job, inputs).config : std::nullopt;
  if (!hardware || !config || job.settings.model.trim_vocabulary) return;
  try {
    const PlannedJob planned = PlannedJob::Of(job.settings, *config);
    if (!WhyIndivisible(planned.model, job.settings.layout).empty()) return;
    if (const std::string why = WhyFewerRanksWouldDo(planned, *hardware); !why.empty())
      std::cerr << "warning: " << why << '\n';
  } catch (const Error&) {
    return;  // The trainer names what is wrong with a config.
  }
}

std::string TakePick(const Client& client, const PlannedJob& job, JobFile& file) {
  const LayoutPlan plan = MakePlan(job, StudyCluster(client, job.settings.resources));
  if (!plan.pick) Fail(ErrorKind::kRefused, "{}", plan.reason);
  file.Change([&](v1::JobSpec& spec) { SetLayout(spec, plan.pick->layout); });
  return plan.reason;
}

}  // namespace

PlannedJob StudyJob(const JobFile& job, const std::function<Client()>& connect) {
  const auto plan = [&](const Json& config, const std::optional<Workload>& workload) {
    PlannedJob planned = PlannedJob::Of(job.settings, config, workload);
    if (!job.NamesLayout() &&
        !WhyShardVocabulary(job.settings, config, job.settings.resources.max_ranks).empty())
      planned.settings.layout.shard = Sharding::kVocabulary;
    return planned;
  };
  if (const auto source = job.settings.model.from_job) {
    const Client client = connect();
    return plan(ConfigOnCluster(client, client.Job(source->job), /*at_end=*/true), std::nullopt);
  }
  JobFile without_weights = job;
  without_weights.settings.model.random_init = true;
  LocalInputs inputs = FindLocalInputs(without_weights);
  AddAdapterBase(without_weights.settings.model, inputs);
  const std::vector<NamedPath>& files = inputs.model;
  const Json config = files.empty() ? ConfigOnHub(job.settings.model) : ConfigAmong(files);
  return plan(config, ReadLengths(job));
}

Hardware StudyCluster(const Client& client, const ResourceSettings& resources) {
  std::optional<Hardware> hardware = HardwareFor(resources, NodesOf(client));
  if (!hardware) {
    Fail(ErrorKind::kRefused,
         "no worker suits this job, so there is nothing to plan for; start one, or describe them, "
         "as in `jobctl plan JOB.yaml --ranks 4 --memory 12GB --network 10Gbit`");
  }
  if (hardware->far_nodes.empty()) return *hardware;
  try {
    const double rate =
        client.MeasureLink(hardware->far_nodes[0], hardware->far_nodes[1]).bytes_per_second();
    // To a third of a power of ten, in bits, so that noise seldom changes a pick.
    if (rate > 0) hardware->network = std::pow(10, std::round(3 * std::log10(8 * rate)) / 3) / 8;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kRefused) throw;  // A viewer may not measure.
  }
  return *hardware;
}

std::string TakeDefaultLayout(const std::function<Client()>& connect, JobFile& job,
                              const LocalInputs& inputs) {
  const int64_t ranks = job.settings.resources.max_ranks;
  if (job.NamesLayout() || !job.settings.Trains() || ranks == 1) return "";
  const auto [config, why_not] = PeekConfig(connect, job, inputs);
  if (!why_not.empty()) {
    return std::format(
        "the job names no layout, and gets parallel: {{shard: none}}, since its model's shape is "
        "unknown here ({}). "
        "For a model with a large vocabulary, set parallel.shard: vocabulary.",
        OneLine(why_not));
  }
  const std::string why = config ? WhyShardVocabulary(job.settings, *config, ranks) : "";
  if (!why.empty()) job.Change([](v1::JobSpec& spec) { SetLayout(spec, {Sharding::kVocabulary}); });
  return why;
}

std::string SettleLayout(const std::function<Client()>& connect, JobFile& job,
                         const LocalInputs& inputs) {
  if (job.settings.picks_layout) return TakePick(connect(), StudyJob(job, connect), job);
  std::string reason = TakeDefaultLayout(connect, job, inputs);
  if (const auto config = FindNamed(inputs.model, "config.json"))
    RefuseIfSo(WhyItCannotFit(job.settings, *config, NodesOf(connect())));
  if (job.NamesLayout()) WarnIfSlow(connect, job, inputs);
  return reason;
}

void SettleLayout(const Client& client, v1::ResumeRequest& request) {
  const std::vector<std::string> overrides(request.overrides().begin(), request.overrides().end());
  if (overrides.empty() || !std::ranges::all_of(overrides, IsRevisable)) return;
  const v1::Job job = client.Job(request.job());
  JobFile revised = ReviseJob(job.spec(), overrides);
  RequireWholeReplicas(revised.settings);
  if (revised.settings.picks_layout) {
    request.set_plan(TakePick(
        client, PlannedJob::Of(revised.settings, ConfigOnCluster(client, job, /*at_end=*/false)),
        revised));
    request.add_overrides("parallel=" + DescribeLayout(revised.settings.layout));
  } else if (const auto config = FindFile(job.inputs().model(), "config.json")) {
    const TemporaryFolder scratch;
    const BlobStore store(scratch.path() / "blobs");
    client.Download(config->blob(), store, [](uint64_t) {});
    RefuseIfSo(WhyItCannotFit(revised.settings, store.PathOf(config->blob()), NodesOf(client)));
  }
}

}  // namespace muster
