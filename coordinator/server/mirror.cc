#include "coordinator/server/mirror.h"

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/os/address.h"
#include "common/records/backup.h"
#include "common/records/records.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

bool MirrorIsBehind(const v1::Job& job) {
  return job.spec().checkpoint().has_mirror() && job.mirror().mark() != MirrorMark(job);
}

// There, each look and each byte that is read costs money.
bool IsInS3(const v1::Job& job) {
  return ParseS3Address(job.spec().checkpoint().mirror()).has_value();
}

std::string StampOfMirror(const v1::Job& job) {
  return BackupPlace::At(BackupAddress(job.spec().checkpoint().mirror(), job))->Stamp();
}

// Whether its files matched their hashes lately, and nothing has touched them since.
bool MirrorIsTrusted(const v1::Job& job) {
  const std::chrono::milliseconds age(UnixMilliseconds() - job.mirror().checked_time());
  try {
    return std::chrono::abs(age) < (IsInS3(job) ? 30 * 24h : 24h) &&
           job.mirror().stamp() == StampOfMirror(job);
  } catch (const std::runtime_error&) {
    return false;
  }
}

class Mirrors {
 public:
  Mirrors(Engine& engine, const BlobStore& blobs, Repairer& repairer, std::stop_token stop)
      : engine_(engine), blobs_(blobs), repairer_(repairer), stop_(std::move(stop)) {}

  void Run() {
    do {
      if (suspects_.empty() && Clock::now() >= next_survey_) Survey();
      for (const int64_t id : engine_.TakeChangedJobs()) behind_[id];
      engine_.Read([&](const core::Cluster& cluster, Database&) {
        std::erase_if(behind_, [&](const auto& entry) {
          return !cluster.Has(entry.first) || !MirrorIsBehind(cluster.Job(entry.first));
        });
      });
      for (auto& [id, due] : behind_) {
        const auto start = Clock::now();
        if (start >= due && !Update(id)) due = Clock::now() + 5s + 4 * (Clock::now() - start);
      }
      // One at a time, so that new checkpoints don't wait behind them all.
      if (!suspects_.empty()) Update(suspects_.extract(suspects_.begin()).value());
    } while (SleepFor(200ms, stop_));
  }

 private:
  void Survey() {
    const auto start = Clock::now();
    std::vector<v1::Job> jobs;
    engine_.Read([&](const core::Cluster& cluster, Database&) {
      cluster.VisitJobs([&](const v1::Job& job) {
        if (job.spec().checkpoint().has_mirror()) jobs.push_back(job);
        return true;
      });
    });
    const bool with_s3 = start >= next_s3_survey_;
    if (with_s3) next_s3_survey_ = start + 1h;
    for (const v1::Job& job : jobs) {
      if (MirrorIsBehind(job)) {
        behind_[job.id()];
      } else if ((with_s3 || !IsInS3(job)) && !MirrorIsTrusted(job)) {
        suspects_.insert(job.id());
      }
    }
    next_survey_ = Clock::now() + 1s + std::min<Clock::duration>(200 * (Clock::now() - start), 1h);
  }

  bool Update(int64_t id) {
    v1::MirrorState outcome;
    try {
      outcome = Write(engine_.HoldBlobsOf(id));
    } catch (const std::exception& error) {
      outcome.set_error(Printable(error.what()));
    }
    engine_.HoldBlobsOf(0);
    try {
      if (!stop_.stop_requested()) engine_.Apply(core::JobMirrored{id, outcome});
    } catch (const Error&) {
      return true;  // It was deleted meanwhile.
    }
    return outcome.error().empty();
  }

  v1::MirrorState Write(const v1::Job& job) {
    const std::string& root = job.spec().checkpoint().mirror();
    const bool trusted = MirrorIsTrusted(job);
    const bool daily =
        std::chrono::milliseconds(UnixMilliseconds() - job.mirror().checked_time()) >= 24h;
    const BackupFindings findings =
        WriteBackup(root, ContentsOf(job), trusted ? BackupCheck::kSizes : BackupCheck::kHashes,
                    std::bind_front(&Mirrors::Copy, this));
    v1::MirrorState outcome = job.mirror();
    if (daily) outcome.clear_repairs();  // So that `doctor` stops warning of what is long mended.
    const bool vanished = !findings.had_record && !outcome.stamp().empty();
    if (vanished || findings.repaired > 0) outcome.set_repairs(outcome.repairs() + 1);
    if (!trusted) outcome.set_checked_time(UnixMilliseconds());
    outcome.set_stamp(StampOfMirror(job));
    outcome.set_mark(MirrorMark(job));
    outcome.set_step(CheckpointStepOf(job));
    outcome.clear_error();
    return outcome;
  }

  BackupContents ContentsOf(const v1::Job& job) {
    BackupContents contents{job};
    if (const auto source = SettingsOf(job.spec()).model.from_job;
        source && job.inputs().model().empty()) {
      engine_.Read([&](const core::Cluster& cluster, Database&) {
        if (cluster.Has(source->job)) contents.source_lineage = cluster.Job(source->job).lineage();
      });
    }
    for (const AwaitedCorpus& each : AwaitedCorpora(SettingsOf(job.spec()), job.inputs())) {
      engine_.Read([&](const core::Cluster& cluster, Database&) {
        if (cluster.Has(each.job))
          contents.data_lineages[each.job] = cluster.Job(each.job).lineage();
      });
    }
    v1::History& history = contents.history;
    engine_.ReadSteps(job.id(), [&](const v1::StepMetrics& row) { *history.add_steps() = row; });
    for (const v1::Event& event : engine_.ReadEvents(job.id())) *history.add_events() = event;
    for (const v1::LogLine& line : engine_.ReadLogs(job.id())) *history.add_logs() = line;
    return contents;
  }

  void Copy(const v1::Blob& blob, BackupPlace& to) {
    try {
      if (blobs_.Has(blob)) {
        to.CopyIn(blobs_.PathOf(blob), blob, stop_);
        return;
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
    }
    if (!repairer_.Repair(blob))
      Fail(ErrorKind::kDamaged,
           "the coordinator has no sound copy of blob {:.12}; see `jobctl doctor`", blob.sha256());
    to.CopyIn(blobs_.PathOf(blob), blob, stop_);
  }

  Engine& engine_;
  const BlobStore& blobs_;
  Repairer& repairer_;
  const std::stop_token stop_;
  std::map<int64_t, Clock::time_point> behind_;  // With when to try next.
  std::set<int64_t> suspects_;
  Clock::time_point next_survey_;
  Clock::time_point next_s3_survey_;
};

}  // namespace

std::jthread StartMirror(Engine& engine, const BlobStore& blobs, Repairer& repairer) {
  return std::jthread(
      [&](const std::stop_token& stop) { Mirrors(engine, blobs, repairer, stop).Run(); });
}

}  // namespace muster
