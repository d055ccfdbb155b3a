#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/output.h"

namespace muster {

void AddLogs(CLI::App& app, Arguments& arguments) {
  const auto rank = std::make_shared<std::optional<int>>();
  Command command(app, arguments, "logs", "Show what a job's trainers printed");
  command->add_option("--rank", *rank, "Only this rank's lines")->check(CLI::Range(0, 1023));
  command.TakesJob()
      .TakesFormat()
      .TakesFollow("Go on until the job ends")
      .Runs([rank](const Arguments& given) {
        const Client client = given.Connect();
        int64_t last = 0;
        std::map<int, int64_t> last_bar;  // By rank, when one was shown.
        ShowGrowing(client, given.job, given.follow, given.format, Listing({}),
                    [&](Listing& listing) {
                      for (const v1::LogLine& line : client.Logs(given.job, last, *rank)) {
                        last = line.id();
                        // What has been printed can't be drawn over.
                        if (given.follow && line.unfinished()) {
                          if (line.time() - last_bar[line.rank()] < 30'000) continue;
                          last_bar[line.rank()] = line.time();
                        }
                        const std::string who =
                            line.rank() < 0 ? "spare" : std::format("rank {}", line.rank());
                        listing.Add({{"time", IsoTime(line.time())},
                                     {"rank", line.rank()},
                                     {"node", line.node()},
                                     {"generation", line.generation()},
                                     {"text", line.text()}},
                                    {LocalTime(line.time()),
                                     std::format("[{} on {}] {}", who, line.node(), line.text())});
                      }
                    });
      });
}

}  // namespace muster
