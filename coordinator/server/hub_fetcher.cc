#include "coordinator/server/hub_fetcher.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/waiting.h"
#include "common/hub/datasets.h"
#include "common/plan/planner.h"
#include "common/records/records.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxFetches = 4;

v1::JobInputs FetchInputs(const v1::Job& job, const HubOptions& options, const BlobStore& blobs) {
  v1::JobInputs fetched;
  const auto store = [&](const std::vector<NamedPath>& paths, FileList& files) {
    for (const NamedPath& path : paths) {
      RequireRoom(blobs.folder(), fs::file_size(path.path));
      *files.Add() = MakeFile(path, blobs.Import(path.path));
    }
  };
  const JobSettings settings = SettingsOf(job.spec());
  if (job.inputs().model().empty() && !settings.model.from_job) {
    const HubModel model = FetchHubModel(settings.model, options);
    fetched.set_model_commit(Printable(model.commit));
    fetched.set_model_license(model.license);
    store(model.files, *fetched.mutable_model());
  }
  for (const Part part : kParts) {
    if (AwaitsHub(settings.data.parts[part], FilesOf(job.inputs(), part)))
      store(FetchHubData(settings.data, part, options), FilesOf(fetched, part));
  }
  return fetched;
}

void Fetch(Engine& engine, const BlobStore& blobs, const v1::Job& job,
           const std::stop_token& stop) {
  const auto tell = [&](const core::HubFetch& news) {
    try {
      if (!stop.stop_requested()) engine.Apply(news);
    } catch (const Error& error) {
      spdlog::debug("the job was deleted meanwhile: {}", error.what());
    }
  };
  core::HubFetch outcome{.job = job.id()};
  try {
    HubOptions options = HubOptions::FromEnvironment();
    engine.Read([&](const core::Cluster&, Database& database) {
      if (std::string token = database.HubToken(job.id()); !token.empty())
        options.token = std::move(token);
    });
    options.stop = stop;
    options.try_again = std::format("run `jobctl resume {}`", job.id());
    options.machine = "the coordinator's machine";
    options.check_config = [&](const fs::path& config) {
      std::vector<v1::Node> nodes;
      engine.Read([&](const core::Cluster& cluster, Database&) { nodes = cluster.Nodes(); });
      if (const std::string why = WhyItCannotFit(SettingsOf(job.spec()), config, nodes);
          !why.empty())
        FailInvalid("{}", why);
    };
    options.progress = [&, next = Clock::time_point()](const std::string& text) mutable {
      if (Clock::now() < next) return;
      next = Clock::now() + 500ms;
      tell({.job = job.id(), .progress = Printable(text)});
    };
    outcome.fetched = FetchInputs(job, options, blobs);
  } catch (const std::exception& error) {
    outcome.error = Printable(error.what());
  }
  tell(outcome);
}

}  // namespace

std::jthread StartHubFetcher(Engine& engine, const BlobStore& blobs) {
  return std::jthread([&engine, &blobs](const std::stop_token& stop) {
    struct Running {
      std::atomic<bool> done = false;
      std::jthread thread;
    };
    std::map<int64_t, Running> fetches;
    while (SleepFor(50ms, stop)) {
      // Finished ones go first: a job that failed and was resumed needs a new fetch.
      std::erase_if(fetches, [](const auto& entry) { return entry.second.done.load(); });
      std::vector<v1::Job> waiting;
      engine.Read(
          [&](const core::Cluster& cluster, Database&) { waiting = cluster.JobsAwaitingHub(); });
      for (auto& [id, fetch] : fetches) {
        if (std::ranges::count(waiting, id, &v1::Job::id) == 0) fetch.thread.request_stop();
      }
      for (const v1::Job& job : waiting) {
        if (fetches.contains(job.id()) || fetches.size() >= kMaxFetches) continue;
        Running& fetch = fetches[job.id()];
        fetch.thread =
            std::jthread([&engine, &blobs, job, &done = fetch.done](const std::stop_token& cancel) {
              Fetch(engine, blobs, job, cancel);
              done = true;
            });
      }
    }
  });
}

}  // namespace muster
