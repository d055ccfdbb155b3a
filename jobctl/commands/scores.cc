#include <iostream>

#include "common/base/error.h"
#include "common/records/records.h"
#include "common/records/score_table.h"
#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {

void AddScores(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "scores", "Show a job's scores, overall and by language and task")
      .TakesJob()
      .TakesFormat()
      .Runs([](const Arguments& given) {
        const Client client = given.Connect();
        const v1::Job job = client.Job(given.job);
        const std::string text = client.ReadOutput(job, kScoresFile);
        if (!job.has_result())
          Fail(ErrorKind::kRefused, "job {} is {}; scores come when it has succeeded", job.id(),
               v1::JobState_Name(job.state()));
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
