#include "common/base/error.h"
#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"

namespace muster {

void AddWait(CLI::App& app, Arguments& arguments) {
  const auto text = std::make_shared<std::optional<std::string>>();
  Command command(app, arguments, "wait", "Wait for a job to end; the exit code says how it did");
  command->add_option("--timeout", *text,
                      "Give up after this long, as in 90s or 10m; the job goes on");
  command.TakesJob().TakesFollow("Show events and progress").Runs([text](const Arguments& given) {
    std::optional<Seconds> timeout;
    if (const std::optional<std::string>& limit = *text) {
      timeout = ParseDuration(ParseNumber(*limit) ? *limit + "s" : *limit);
      if (!timeout)
        FailInvalid("--timeout must be a time such as 90s or 10m; got {}", Quoted(*limit));
    }
    AwaitJob(given.Connect(), given.job, timeout, given.follow);
  });
}

}  // namespace muster
