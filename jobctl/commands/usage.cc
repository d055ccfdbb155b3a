#include <iostream>

#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

std::string Hours(double seconds) { return std::format("{:.2f}", seconds / 3600); }

uint64_t CheckpointBytes(const v1::Job& job) {
  std::vector<v1::Blob> blobs;
  for (const v1::Checkpoint& checkpoint : job.checkpoints())
    std::ranges::move(BlobsOf(checkpoint.manifest()), std::back_inserter(blobs));
  return BytesOf(blobs);
}

void ShowUsage(const std::optional<std::string>& only, const Arguments& given) {
  const Client client = given.Connect();
  const v1::OwnerList owners = client.Owners();
  struct Sum {
    int64_t jobs = 0;
    int64_t slots = 0;
    double seconds = 0;
  };
  std::map<std::string, Sum> sums;
  Json json = {{"owners", Json::array()}, {"jobs", Json::array()}};
  Table by_job = {{"JOB", "NAME", "OWNER", "STATE", "SLOT-HOURS", "DISK", "OF IT CHECKPOINTS"}};
  for (const v1::Job& job : client.Jobs()) {
    if (only && job.owner() != *only) continue;
    const double seconds = SlotSecondsOf(job, owners.time());
    Sum& sum = sums[job.owner()];
    sum = {sum.jobs + 1, sum.slots + job.members_size(), sum.seconds + seconds};
    json["jobs"].push_back({{"id", job.id()},
                            {"name", job.spec().name()},
                            {"owner", OrNull(job.owner())},
                            {"state", v1::JobState_Name(job.state())},
                            {"slot_hours", seconds / 3600},
                            {"stored_bytes", BytesOf(BlobsOf(job))},
                            {"checkpoint_bytes", CheckpointBytes(job)}});
    by_job.push_back({std::to_string(job.id()), job.spec().name(), OrDash(job.owner()),
                      v1::JobState_Name(job.state()), Hours(seconds),
                      FormatBytes(BytesOf(BlobsOf(job))), FormatBytes(CheckpointBytes(job))});
  }
  Table by_owner = {{"OWNER", "JOBS", "SLOTS NOW", "SLOT-HOURS", "LATELY", "DISK", "LIMITS"}};
  for (const v1::Owner& owner : owners.owners()) {
    if (only && owner.name() != *only) continue;
    const Sum& sum = sums[owner.name()];
    const double seconds = sum.seconds + owner.deleted_slot_seconds();
    json["owners"].push_back({{"name", OrNull(owner.name())},
                              {"jobs", sum.jobs},
                              {"slots", sum.slots},
                              {"slot_hours", seconds / 3600},
                              {"recent_slot_hours", owner.recent_slot_seconds() / 3600},
                              {"stored_bytes", owner.stored_bytes()},
                              {"limits", LimitsToJson(owner.limits())}});
    by_owner.push_back({OrDash(owner.name()), std::to_string(sum.jobs), std::to_string(sum.slots),
                        Hours(seconds), Hours(owner.recent_slot_seconds()),
                        FormatBytes(owner.stored_bytes()), DescribeLimits(owner.limits())});
  }
  Print(given.format, json, by_owner);
  if (given.format == "table") std::cout << '\n' << FormatTable(by_job);
}

}  // namespace

void AddUsage(CLI::App& app, Arguments& arguments) {
  const auto owner = std::make_shared<std::optional<std::string>>();
  Command command(app, arguments, "usage",
                  "Show slot-hours and the coordinator's disk, by owner and by job");
  command->add_option("--owner", *owner, "Only this owner's")->type_name("NAME");
  command.TakesFormat().Runs([owner](const Arguments& given) { ShowUsage(*owner, given); });
}

}  // namespace muster
