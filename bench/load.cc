// The load of bench/coordinator: a database full of history, and a crowd of simulated workers.

#include <CLI/CLI.hpp>
#include <thread>

#include "common/base/sha256.h"
#include "common/base/waiting.h"
#include "common/cli/program.h"
#include "common/job/job_file.h"
#include "common/rpc/client.h"
#include "coordinator/store/database.h"
#include "proto/worker.grpc.pb.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

v1::StepMetrics RowOf(int64_t step) {
  v1::StepMetrics row;
  row.set_step(step);
  row.set_loss(10 / static_cast<double>(step));
  row.set_learning_rate(3e-4);
  row.set_grad_norm(1.5);
  row.set_tokens(2000);
  row.set_step_seconds(1);
  row.set_time(UnixMilliseconds());
  return row;
}

v1::Blob AnyBlob() {
  v1::Blob blob;
  blob.set_sha256(RandomHex(32));
  return blob;
}

// Jobs of four ranks. The last `queued` are yet to run, and of the others every tenth has failed.
void Seed(const fs::path& folder, int jobs, int queued, int64_t rows) {
  MakeFolder(folder);
  Database database(folder / "muster.db");
  const v1::JobSpec spec =
      ParseJob(
          "{model: {from: m}, data: {train: t}, resources: {ranks: 4}, checkpoint: {replicas: 1}}",
          "job")
          .spec;
  for (int id = 1; id <= jobs; ++id) {
    core::Rows batch;
    v1::Job& job = batch.jobs.emplace_back();
    job.set_id(id);
    *job.mutable_spec() = spec;
    for (int file = 0; file < 4; ++file)
      *job.mutable_inputs()->add_model()->mutable_blob() = AnyBlob();
    if (id <= jobs - queued) {
      job.set_state(id % 10 == 0 ? v1::FAILED : v1::SUCCEEDED);
      job.set_step((rows - 1) / (jobs - queued) + 1);
      for (int64_t step = 1; step <= job.step(); ++step)
        batch.metrics.emplace_back(id, RowOf(step));
      v1::Manifest& manifest = *job.add_checkpoints()->mutable_manifest();
      for (int rank = 0; rank < 4; ++rank) *manifest.add_shards() = AnyBlob();
    }
    database.Commit(batch);
  }
}

// Reports as a real one does, with a step and a line of log for its rank.
class SimulatedWorker final : public grpc::ClientBidiReactor<v1::WorkerMessage, v1::Orders> {
 public:
  SimulatedWorker(const Credentials& credentials, int number)
      : connection_(Connection::ToCoordinator(credentials)),
        call_(connection_.NewContext()),
        stub_(connection_.channel()) {
    v1::Hello& hello = *message_.mutable_hello();
    hello.set_name(std::format("w{:04}", number));
    hello.set_incarnation("1");
    hello.set_slots(1);
    stub_.async()->Connect(call_.get(), this);
    AddHold();
    StartWrite(&message_);
    StartRead(&incoming_);
    StartCall();
  }

  void Report() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(writing_, true)) return;
    message_.Clear();
    v1::Report& report = *message_.mutable_report();
    report.set_sequence(++reports_);
    report.mutable_health()->add_gpus()->set_name("Tesla P100-PCIE-12GB");
    for (const v1::Assignment& assignment : orders_.assignments()) AddStep(assignment, report);
    StartWrite(&message_);
  }

  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    writing_ = !ok;
  }

  void OnReadDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    orders_ = incoming_;
    if (ok) StartRead(&incoming_);
  }

 private:
  void AddStep(const v1::Assignment& assignment, v1::Report& report) {
    v1::RankStatus& status = *report.add_ranks();
    status.set_job(assignment.job());
    status.set_launch(assignment.launch());
    status.set_pid(1);
    v1::Progress& progress = *status.mutable_progress();
    progress.set_generation(assignment.placement().generation());
    progress.set_phase(v1::TRAINING);
    progress.set_has_state(true);
    progress.set_work_done(++step_);
    const auto add_entry = [&] {
      v1::JournalEntry* entry = report.add_journal();
      entry->set_sequence(++entries_);
      entry->set_job(assignment.job());
      entry->set_launch(assignment.launch());
      return entry;
    };
    *add_entry()->mutable_metrics() = RowOf(step_);
    add_entry()->mutable_log()->set_text(std::format("finished step {}", step_));
  }

  Connection connection_;
  std::unique_ptr<grpc::ClientContext> call_;
  v1::Workers::Stub stub_;
  v1::Orders incoming_;

  std::mutex mutex_;  // Guards the fields below.
  v1::WorkerMessage message_;
  v1::Orders orders_;
  bool writing_ = true;
  int64_t reports_ = 0;
  int64_t entries_ = 0;
  int64_t step_ = 0;
};

struct LoadOptions {
  std::string path;
  int workers = 1000;
  int jobs = 10'000;
  int queued = 500;
  int64_t rows = 10'000'000;
};

void Crowd(const LoadOptions& options) {
  AllowManyFiles();
  const Credentials credentials = Credentials::Load(options.path);
  std::vector<std::unique_ptr<SimulatedWorker>> workers(options.workers);
  // Each has its own moment of every second. A tenth of them join in each of the first ten.
  for (auto [second, start] = std::pair(0, Clock::now());; ++second, start += 1s) {
    for (int number = 0; number < options.workers; ++number) {
      std::this_thread::sleep_until(start + number * 1'000'000us / options.workers);
      if (workers[number]) {
        workers[number]->Report();
      } else if (number % 10 <= second) {
        workers[number] = std::make_unique<SimulatedWorker>(credentials, number);
      }
    }
  }
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  muster::LoadOptions options;
  muster::RunProgram(
      "muster-load", "Loads a coordinator, for bench/coordinator.", argc, argv, [&](CLI::App& app) {
        CLI::App* seed = app.add_subcommand("seed", "Fill a new state folder's database");
        seed->add_option("folder", options.path)->required();
        seed->add_option("--jobs", options.jobs);
        seed->add_option("--queued", options.queued);
        seed->add_option("--rows", options.rows);
        seed->callback(
            [&] { muster::Seed(options.path, options.jobs, options.queued, options.rows); });
        CLI::App* crowd = app.add_subcommand("crowd", "Join with simulated workers");
        crowd->add_option("join", options.path)->required();
        crowd->add_option("--workers", options.workers);
        crowd->callback([&] { muster::Crowd(options); });
      });
}
