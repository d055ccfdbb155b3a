#include "jobctl/job_view.h"

#include <algorithm>

#include "common/base/units.h"
#include "common/job/job_file.h"
#include "common/records/job_json.h"
#include "common/records/records.h"
#include "jobctl/output.h"

namespace muster {
namespace {

Json ReplayToJson(const v1::Replay& replay) {
  const auto hex = [](uint64_t hash) { return std::format("{:016x}", hash); };
  return {{"job", replay.job()},
          {"from_step", replay.from_step()},
          {"to_step", replay.to_step()},
          {"expected", hex(replay.state_hash())},
          {"found", replay.has_found_hash() ? Json(hex(replay.found_hash())) : Json()}};
}

}  // namespace

Json MirrorToJson(const v1::Job& job) {
  if (!job.spec().checkpoint().has_mirror()) return nullptr;
  const v1::MirrorState& mirror = job.mirror();
  return {{"folder", job.spec().checkpoint().mirror()},
          {"step", mirror.step()},
          {"current", mirror.mark() == MirrorMark(job)},
          {"error", mirror.error().empty() ? Json() : Json(mirror.error())}};
}

Json LimitsToJson(const v1::Limits& limits) {
  return {{"slots", limits.has_slots() ? Json(limits.slots()) : Json()},
          {"priority", limits.has_priority() ? Json(limits.priority()) : Json()},
          {"stored_bytes", limits.has_stored_bytes() ? Json(limits.stored_bytes()) : Json()}};
}

Json JobToJson(const v1::Job& job) {
  Json ranks = Json::array();
  for (const v1::Member& member : job.members()) {
    if (member.rank() < 0) continue;
    // Not 0, which kill(2) would take for the caller's own process group.
    ranks.push_back({{"rank", member.rank()},
                     {"node", member.node()},
                     {"pid", member.pid() == 0 ? Json() : Json(member.pid())}});
  }
  Json platforms = Json::array();
  for (const v1::Platform& platform : job.platforms())
    platforms.push_back(PlatformToJson(platform));
  const auto useful = UsefulShare(job);
  return {{"id", job.id()},
          {"name", job.spec().name()},
          {"owner", OrNull(job.owner())},
          {"sweep", OrNull(job.sweep())},
          {"state", v1::JobState_Name(job.state())},
          {"reason", job.reason()},
          {"cannot_fit", job.cannot_fit()},
          {"out_of_time", job.out_of_time()},
          {"step", job.step()},
          {"total_steps", job.total_steps()},
          {"generation", job.generation()},
          {"restarts", job.restarts()},
          {"ranks", ranks},
          {"checkpoint", {{"step", CheckpointStepOf(job)}}},
          {"mirror", MirrorToJson(job)},
          {"result", job.has_result() ? ResultToJson(job.result()) : Json()},
          {"replay", job.has_replay() ? ReplayToJson(job.replay()) : Json()},
          {"unkept", std::vector(job.result().unkept().begin(), job.result().unkept().end())},
          {"loss", job.latest().step() == 0 ? Json() : Json(job.latest().loss())},
          {"useful_share", useful ? Json(*useful) : Json()},
          {"submitted", IsoTime(job.submit_time())},
          {"started", IsoTime(job.start_time())},
          {"ended", IsoTime(job.end_time())},
          {"platforms", platforms},
          {"spec", SpecToJson(job.spec())},
          {"inputs", InputsToJson(job.inputs())}};
}

std::string StepsOf(const v1::Job& job) {
  if (job.total_steps() == 0 && job.step() > 0) return std::to_string(job.step());
  return job.total_steps() == 0 ? "-" : std::format("{}/{}", job.step(), job.total_steps());
}

std::optional<double> UsefulShare(const v1::Job& job) {
  const int64_t end = job.end_time() == 0 ? UnixMilliseconds() : job.end_time();
  const int64_t elapsed = end - job.start_time() - job.stopped_milliseconds();
  if (job.start_time() == 0 || elapsed <= 0 || IsCommand(job.spec()) ||
      (!Trains(job.spec()) && !job.has_result()))
    return std::nullopt;
  return std::min(1.0, (job.latest().train_seconds() + job.result().test().seconds()) * 1000 /
                           static_cast<double>(elapsed));
}

bool HasEnded(const v1::Job& job) {
  return job.state() == v1::SUCCEEDED || job.state() == v1::FAILED || job.state() == v1::CANCELLED;
}

}  // namespace muster
