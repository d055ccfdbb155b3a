#include "common/base/text.h"
#include "common/job/layout_keys.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

Table StatusTable(const v1::Job& job) {
  Table rows = {{"job", std::format("{} ({})", job.id(), job.spec().name())},
                {"state", std::format("{}: {}", v1::JobState_Name(job.state()), job.reason())},
                {IsCommand(job.spec()) ? "command" : "model",
                 IsCommand(job.spec()) ? job.spec().command() : job.spec().model().from()},
                {"owner", OrDash(job.owner())},
                {"submitted", LocalTime(job.submit_time())},
                {"step", StepsOf(job)}};
  if (job.latest().step() > 0) rows.push_back({"loss", std::format("{:.4f}", job.latest().loss())});
  if (const Parallelism layout = LayoutOf(job.spec()); layout != Parallelism())
    rows.push_back({"parallel", DescribeLayout(layout)});
  rows.push_back({"generation", std::to_string(job.generation())});
  rows.push_back(
      {"restarts", std::format("{} of {}", job.restarts(),
                               job.restarts_forgiven() + job.spec().recovery().max_restarts())});
  if (const auto share = UsefulShare(job))
    rows.push_back({"useful time", std::format("{:.0f}%", *share * 100)});
  for (const v1::Member& member : job.members()) {
    rows.push_back(
        {member.rank() < 0 ? "spare" : std::format("rank {}", member.rank()),
         member.node() + (member.pid() == 0 ? "" : std::format(", pid {}", member.pid()))});
  }
  if (!job.checkpoints().empty()) {
    rows.push_back({"checkpoint",
                    std::format("step {}", job.checkpoints().rbegin()->manifest().loop().step())});
  }
  if (const Json mirror = MirrorToJson(job); !mirror.is_null()) {
    rows.push_back({"mirror", std::format("{}: {}", job.spec().checkpoint().mirror(),
                                          !job.mirror().error().empty()   ? job.mirror().error()
                                          : mirror["current"].get<bool>() ? "up to date"
                                                                          : "copying")});
  }
  const v1::Result& result = job.result();
  if (result.has_validation_loss()) {
    rows.push_back(
        {"validation", std::format("loss {:.4f} on {} examples", result.validation_loss(),
                                   result.validation_examples())});
    if (result.has_validation_bits_per_byte())
      rows.back().back() +=
          std::format("; {:.4f} bits per byte", result.validation_bits_per_byte());
  }
  if (const v1::TokenizerSwap& swap = result.tokenizer(); result.has_tokenizer()) {
    rows.push_back(
        {"tokenizer", std::format("{} pieces; {:.2f} tokens a word, from {:.2f}", swap.vocab_size(),
                                  swap.tokens_per_word_after(), swap.tokens_per_word_before())});
  }
  std::vector<std::string> scores;
  for (const v1::Score& score : result.test().scores()) {
    if (score.metric().find('_') == std::string::npos)
      scores.push_back(std::format("{} {:.1f}", score.metric(), score.value()));
  }
  if (!scores.empty())
    rows.push_back(
        {"scores", std::format("{}; more with `jobctl scores {}`", Join(scores), job.id())});
  if (!result.weights_sha256().empty())
    rows.push_back({"weights", "sha256 " + result.weights_sha256()});
  for (const std::string& warning : OutputWarnings(job)) rows.push_back({"warning", warning});
  return rows;
}

}  // namespace

void AddStatus(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "status", "Show one job")
      .TakesJob()
      .TakesFormat()
      .Runs([](const Arguments& given) {
        const v1::Job job = given.Connect().Job(given.job);
        Print(given.format, JobToJson(job), StatusTable(job));
      });
}

}  // namespace muster
