#include <set>

#include "common/base/text.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {

void AddCheckpoints(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "checkpoints", "List a job's checkpoints")
      .TakesJob()
      .TakesFormat()
      .Runs([](const Arguments& given) {
        const v1::Job job = given.Connect().Job(given.job);
        Listing listing({"STEP", "SAVED", "SIZE", "SHARDS", "VALIDATION LOSS", "COPIES"});
        const auto best = BestCheckpoint(ManifestsOf(job.checkpoints()));
        for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
          const v1::Manifest& manifest = checkpoint.manifest();
          const bool is_best = best && &checkpoint == &job.checkpoints(*best);
          const bool scored = manifest.has_validation_loss();
          uint64_t bytes = 0;
          Json shards = Json::array();
          for (const v1::Blob& shard : manifest.shards()) {
            bytes += shard.size();
            shards.push_back(
                {{"sha256", shard.sha256()}, {"size", shard.size()}, {"nodes", Json::array()}});
          }
          std::set<std::string> nodes;
          for (const v1::Checkpoint::Copy& copy : checkpoint.copies()) {
            if (!copy.on_disk()) continue;
            shards[copy.shard()]["nodes"].push_back(copy.node());
            nodes.insert(copy.node());
          }
          std::vector<std::string> holders = {"the coordinator"};
          holders.insert(holders.end(), nodes.begin(), nodes.end());
          listing.Add({{"step", manifest.loop().step()},
                       {"time", IsoTime(checkpoint.time())},
                       {"size", bytes},
                       {"format_version", manifest.format_version()},
                       {"validation_loss", scored ? Json(manifest.validation_loss()) : Json()},
                       {"best", is_best},
                       {"shards", shards}},
                      {std::to_string(manifest.loop().step()), LocalTime(checkpoint.time()),
                       FormatBytes(bytes), std::to_string(shards.size()),
                       scored ? std::format("{:.4f}{}", manifest.validation_loss(),
                                            is_best ? " (best)" : "")
                              : "-",
                       Join(holders)});
        }
        listing.Print(given.format);
      });
}

}  // namespace muster
