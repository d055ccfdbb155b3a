#include <iostream>

#include "common/base/error.h"
#include "common/job/settings.h"
#include "common/records/records.h"
#include "common/records/score_table.h"
#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {

void AddScores(CLI::App& app, Arguments& arguments) {
  const auto validation = std::make_shared<bool>();
  Command command(app, arguments, "scores",
                  "Show a job's scores, overall and by test set, direction, language and task");
  command->add_flag("--validation", *validation,
                    "Those on the validation set, of a job that has a validation.metric");
  command.TakesJob().TakesFormat().Runs([validation](const Arguments& given) {
    const Client client = given.Connect();
    const v1::Job job = client.Job(given.job);
    RefuseReplay(job);
    const std::string text =
        client.ReadOutput(job, *validation ? kValidationScoresFile : kScoresFile);
    if (!job.has_result())
      Fail(ErrorKind::kRefused, "job {} is {}; scores come when it has succeeded", job.id(),
           v1::JobState_Name(job.state()));
    if (*validation && !Trains(job.spec()))
      Fail(ErrorKind::kRefused,
           "job {} trained nothing, so it has only test scores; leave out --validation", job.id());
    if (text.empty() && *validation)
      Fail(ErrorKind::kRefused,
           "job {} validated by its loss alone; set validation.metric to a score", job.id());
    if (text.empty() && !job.result().validation_scores().empty())
      Fail(ErrorKind::kRefused, "job {} has no test set; pass --validation", job.id());
    if (text.empty())
      Fail(ErrorKind::kRefused,
           "job {} scored nothing; submit one with kind: evaluate, its model and data.test",
           job.id());
    const Json scores = ParseJson(text, kScoresFile);
    if (given.format == "table") {
      std::cout << FormatScores(scores);
    } else {
      Print(given.format, scores, {});
    }
  });
}

}  // namespace muster
