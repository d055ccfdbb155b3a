#include <fcntl.h>

#include <algorithm>
#include <iostream>

#include "common/base/text.h"
#include "common/job/settings.h"
#include "common/records/job_json.h"
#include "common/records/tensorboard.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

void WriteEvents(const Client& client, const Arguments& given, const fs::path& folder) {
  client.Job(given.job);
  MakeFolder(folder);
  const File file(folder / kTensorBoardFile, O_WRONLY | O_CREAT | O_TRUNC);
  file.Write(TensorBoardHeader());
  int64_t last = 0;
  PollJob(client, given.job, std::nullopt, [&](const v1::Job& job) {
    for (const v1::StepMetrics& row : client.Metrics(given.job, last)) {
      last = row.step();
      file.Write(TensorBoardRecord(MetricsToJson(row)));
    }
    return !given.follow || HasEnded(job);
  });
  std::cerr << std::format("wrote {} to {}\n", Count(last, "step"), folder.string());
}

std::vector<std::string> CellsOf(const v1::StepMetrics& row) {
  return {std::to_string(row.step()),
          std::format("{:.4f}", row.loss()),
          std::format("{:.3e}", row.learning_rate()),
          std::format("{:.4g}", row.grad_norm()),
          std::to_string(row.tokens()),
          std::format("{:.3f}", row.step_seconds()),
          row.has_validation_loss() ? std::format("{:.4f}", row.validation_loss()) : ""};
}

// A command has its own metrics, and may report others at each step.
std::vector<std::string> CellsOfCommand(const v1::StepMetrics& row) {
  std::vector<std::string> reported;
  for (const auto& [name, value] : row.reported())
    reported.push_back(std::format("{}={:.5g}", OneLine(name), value));
  std::ranges::sort(reported);
  return {std::to_string(row.step()), std::format("{:.3f}", row.step_seconds()),
          Join(reported, "  ")};
}

}  // namespace

void AddMetrics(CLI::App& app, Arguments& arguments) {
  Command command(app, arguments, "metrics", "Show a job's steps");
  const auto folder = std::make_shared<std::string>();
  command->add_option("--tensorboard", *folder, "Write them to this folder, for TensorBoard")
      ->type_name("DIR");
  command.TakesJob()
      .TakesFormat()
      .TakesFollow("Go on until the job ends")
      .Runs([folder](const Arguments& given) {
        const Client client = given.Connect();
        if (!folder->empty()) {
          WriteEvents(client, given, *folder);
          return;
        }
        int64_t last = 0;
        const bool is_command = IsCommand(client.Job(given.job).spec());
        // Headings as wide as their values keep the columns in line while rows arrive.
        const Listing empty = is_command
                                  ? Listing({"STEP   ", "SECONDS", "REPORTED"})
                                  : Listing({"STEP   ", "LOSS     ", "LEARNING RATE", "GRAD NORM",
                                             "TOKENS ", "SECONDS", "VALIDATION LOSS"});
        ShowGrowing(client, given.job, given.follow, given.format, empty, [&](Listing& listing) {
          for (const v1::StepMetrics& row : client.Metrics(given.job, last)) {
            last = row.step();
            listing.Add(MetricsToJson(row), is_command ? CellsOfCommand(row) : CellsOf(row));
          }
        });
      });
}

}  // namespace muster
