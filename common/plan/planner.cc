#include "common/plan/planner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/layout_keys.h"
#include "common/models/config_reader.h"
#include "common/os/contents.h"

namespace muster {
namespace {

// What a layout that recovers live, or a plainer one, may cost in time and still be picked.
constexpr double kAllowance = 1.05;

std::string Size(double bytes) { return FormatBytes(std::llround(bytes)); }

// A live copy loses no work, a snapshot some, and a checkpoint most.
int Safety(const Estimate& estimate) {
  return !estimate.recovers_live ? 0 : estimate.redo_seconds > 0 ? 1 : 2;
}

// From the plainest.
std::vector<Parallelism> Candidates(const PlannedJob& job, int ranks) {
  const ResourceSettings& range = job.settings.resources;
  std::vector<Parallelism> layouts;
  for (int replica = 1; replica <= ranks; ++replica) {
    if (ranks % replica != 0 || (range.min_ranks == ranks && range.max_ranks % replica != 0))
      continue;
    for (int stages = 1; stages <= replica; ++stages) {
      for (const Sharding shard :
           {Sharding::kNone, Sharding::kVocabulary, Sharding::kOptimizer, Sharding::kAll}) {
        const Parallelism layout{shard, replica / stages, stages};
        if (replica % stages == 0 && (replica < ranks || shard == Sharding::kNone) &&
            (job.settings.Trains() || shard != Sharding::kOptimizer) &&
            WhyIndivisible(job.model, layout).empty() &&
            WhatParcelsRuleOut(job.settings, layout).empty())
          layouts.push_back(layout);
      }
    }
  }
  return layouts;
}

// Without the reason.
LayoutPlan Survey(const PlannedJob& job, const Hardware& hardware) {
  const bool can_offload = hardware.gpu && job.settings.Trains() &&
                           job.settings.train.optimizer == OptimizerKind::kAdamW;
  LayoutPlan plan;
  double fastest = INFINITY;
  for (Parallelism layout : Candidates(job, hardware.ranks)) {
    plan.layouts.push_back(Predict(job, layout, hardware));
    layout.host_optimizer = true;
    if (can_offload && !plan.layouts.back().FitsIn(hardware))
      plan.layouts.push_back(Predict(job, layout, hardware));
    if (plan.layouts.back().FitsIn(hardware))
      fastest = std::min(fastest, plan.layouts.back().step_seconds);
  }
  for (const Estimate& each : plan.layouts) {
    if (each.FitsIn(hardware) && each.step_seconds <= fastest * kAllowance &&
        (!plan.pick || Safety(each) > Safety(*plan.pick)))
      plan.pick = each;
  }
  std::ranges::stable_sort(plan.layouts, {}, [&](const Estimate& each) {
    return std::pair(!each.FitsIn(hardware), each.step_seconds);
  });
  return plan;
}

std::string Explain(const LayoutPlan& plan, const Estimate& pick, const Hardware& hardware) {
  const auto fitting = std::ranges::count_if(
      plan.layouts, [&](const Estimate& each) { return each.FitsIn(hardware); });
  std::string why = fitting == 1 ? "the only layout that fits"
                                 : std::format("the fastest of the {} layouts that fit", fitting);
  if (pick.layout != plan.layouts[0].layout)
    why = std::format("within 5% of {}, and {}", why,
                      Safety(pick) > Safety(plan.layouts[0]) ? "safer" : "plainer");
  std::string text =
      std::format("parallel: {} is {}. A rank needs {} of its {}", DescribeLayout(pick.layout), why,
                  Size(pick.memory_bytes), Size(hardware.memory));
  if (hardware.ranks == 1) return text + ".";
  text += std::format(", and sends {} in a step of {}", Size(pick.wire_bytes), FormatStep(pick));
  const auto live = std::ranges::find_if(plan.layouts, &Estimate::recovers_live);
  if (pick.redo_seconds > 0) {
    return std::format(
        "{}. If a rank dies, the job goes on from a snapshot in memory, and does at most {} of "
        "work again.",
        text, FormatDuration(Seconds(pick.redo_seconds)));
  }
  if (pick.recovers_live) return text + ". If a rank dies, the others go on from their memory.";
  text += ". If a rank dies, the job goes back to its checkpoint";
  if (live == plan.layouts.end() || !live->FitsIn(hardware)) return text + ".";
  return std::format("{}; {} would not, and takes {:.2f} times as long.", text,
                     DescribeLayout(live->layout), live->step_seconds / pick.step_seconds);
}

// Tries every set of these changes, those that cost only speed first.
std::string FitByChangingKeys(const PlannedJob& job, const Hardware& hardware) {
  const std::array<std::pair<const char*, void (*)(JobSettings&)>, 4> changes = {
      {{"train.micro_batch_tokens: 1024",
        [](JobSettings& settings) { settings.train.micro_batch_tokens = 1024; }},
       {"train.activation_checkpointing: true",
        [](JobSettings& settings) { settings.train.activation_checkpointing = true; }},
       {"model.lora: {rank: 16}",
        [](JobSettings& settings) {
          settings.model.lora = settings.model.lora.value_or(
              LoraSettings{.trains_vocabulary = settings.model.swap_tokenizer ||
                                                settings.train.embeddings_only_steps > 0});
          settings.model.lora->rank = 16;
        }},
       {"model.lora.base: nf4", [](JobSettings& settings) {
          if (settings.model.lora) settings.model.lora->nf4_base = !settings.train.SumsByParcel();
        }}}};
  for (unsigned chosen = 0; chosen < 1U << (job.settings.Trains() ? changes.size() : 1); ++chosen) {
    PlannedJob changed = job;
    std::vector<std::string> keys;
    for (size_t i = 0; i < changes.size(); ++i) {
      if ((chosen >> i & 1) == 0) continue;
      keys.emplace_back(changes.at(i).first);
      changes.at(i).second(changed.settings);
    }
    if (const auto pick = Survey(changed, hardware).pick) {
      keys.push_back("parallel: " + DescribeLayout(pick->layout));
      return "with " + Join(keys, " and ");
    }
  }
  return "";
}

std::string Remedies(const PlannedJob& job, Hardware hardware) {
  std::vector<std::string> ways;
  if (std::string keys = FitByChangingKeys(job, hardware); !keys.empty())
    ways.push_back(std::move(keys));
  const bool needs_more = !Survey(job, hardware).pick;
  while (needs_more && (hardware.ranks *= 2) <= 256) {
    if (const auto pick = Survey(job, hardware).pick) {
      ways.push_back(std::format("on {} such ranks, with parallel: {}", hardware.ranks,
                                 DescribeLayout(pick->layout)));
      break;
    }
  }
  if (ways.empty()) return "Choose a smaller model or shorter examples, or use larger machines";
  return "It would fit " + Join(ways, "; or ");
}

}  // namespace

std::string FormatStep(const Estimate& estimate) {
  return estimate.step_seconds < 10 ? std::format("{:.2g}s", estimate.step_seconds)
                                    : FormatDuration(Seconds(estimate.step_seconds));
}

LayoutPlan MakePlan(const PlannedJob& job, const Hardware& hardware) {
  LayoutPlan plan = Survey(job, hardware);
  if (plan.pick) {
    plan.reason = Explain(plan, *plan.pick, hardware);
    return plan;
  }
  const auto needed = [&](const Estimate& each) {
    return each.memory_bytes + (hardware.gpu ? 0 : each.host_bytes);
  };
  const Estimate least = std::ranges::min(plan.layouts, {}, needed);
  const bool by_host = needed(least) <= hardware.memory;
  plan.reason = std::format("no layout fits {}: the smallest, {}, needs {} of a rank's {}{}. {}",
                            Count(hardware.ranks, "rank"), DescribeLayout(least.layout),
                            Size(by_host ? least.host_bytes : needed(least)),
                            Size(by_host ? hardware.host_memory : hardware.memory),
                            by_host ? " of host memory" : "", Remedies(job, hardware));
  return plan;
}

std::map<int, Estimate> PickForFewerRanks(const PlannedJob& job, Hardware hardware) {
  std::map<int, Estimate> picks;
  for (const int most = hardware.ranks; hardware.ranks > 0; --hardware.ranks) {
    if (hardware.ranks > 8 && hardware.ranks < most &&
        !std::has_single_bit(static_cast<unsigned>(hardware.ranks)))
      continue;
    if (const auto pick = Survey(job, hardware).pick) picks[hardware.ranks] = *pick;
  }
  return picks;
}

std::string WhyFewerRanksWouldDo(const PlannedJob& job, const Hardware& hardware) {
  // A step that short is mostly fixed costs, which the plan leaves out.
  constexpr double kLeastGainSeconds = 0.05;
  const Estimate own = Predict(job, job.settings.layout, hardware);
  for (const auto& [ranks, pick] : PickForFewerRanks(job, hardware)) {
    if (ranks == hardware.ranks ||
        own.step_seconds < pick.step_seconds * kAllowance + kLeastGainSeconds)
      continue;
    return std::format(
        "parallel: {} on {} is predicted to take {} a step over {}, and {}{} only {}; `jobctl "
        "plan` compares them",
        DescribeLayout(own.layout), Count(hardware.ranks, "rank"), FormatStep(own),
        FormatLinkRate(hardware.network), Count(ranks, "rank"),
        pick.layout == Parallelism() ? "" : " with " + DescribeLayout(pick.layout),
        FormatStep(pick));
  }
  return "";
}

std::string WhyShardVocabulary(const JobSettings& settings, const Json& config, int64_t ranks) {
  // A smaller head's gradient is less than the hidden states and messages that would replace it.
  constexpr double kLeastWeights = 1 << 23;
  const std::optional<LoraSettings>& lora = settings.model.lora;
  // How far a vocabulary shrinks is known only once the data has been read.
  if (ranks < 2 || !settings.Trains() || settings.model.trim_vocabulary ||
      (lora && !lora->trains_vocabulary) ||
      !WhatParcelsRuleOut(settings, {Sharding::kVocabulary}).empty())
    return "";
  TransformerSpec model;
  try {
    model = PlannedJob::Of(settings, config).model;
  } catch (const Error&) {
    return "";  // The trainer names what is wrong with a config.
  }
  const auto head = static_cast<double>(model.vocabulary.size * model.width);
  const double layers = lora ? 0 : CountParameters(model) - head * (model.vocabulary.tied ? 1 : 2);
  if (head < kLeastWeights || 2 * head < layers) return "";
  return std::format(
      "the job names no layout, and gets parallel: {{shard: vocabulary}}, since the head's "
      "gradient would be {:.0f}% "
      "of what plain replicas send. For those, set parallel.shard: none.",
      100 * head / (head + layers));
}

std::string WhyItCannotFit(const PlannedJob& job, const Hardware& hardware) {
  const Parallelism layout = job.settings.layout;
  if (const std::string why = WhyIndivisible(job.model, layout); !why.empty())
    FailInvalid("{}", why);
  const double least = Predict(job, layout, hardware).least_bytes;
  if (least <= hardware.memory) return "";
  return std::format(
      "this job can't fit: on {} with parallel: {}, a rank takes at least {}, and has {}. {}",
      Count(hardware.ranks, "rank"), DescribeLayout(layout), Size(least), Size(hardware.memory),
      Remedies(job, hardware));
}

std::string WhyItCannotFit(const JobSettings& settings, const fs::path& config,
                           std::span<const v1::Node> nodes) {
  PlannedJob job;
  try {
    const Json json = ReadJsonObject({"config.json", config});
    job = PlannedJob::Of(settings, json);
    // Only the weights can tell whether this is true of an mT5, and a refusal must be sure.
    job.model.vocabulary.tied |=
        !settings.model.random_init && ConfigReader(json).Flag("tie_word_embeddings", false);
  } catch (const Error&) {
    return "";
  }
  std::optional<Hardware> hardware = HardwareFor(settings.resources, nodes);
  // How far a vocabulary shrinks is known only once the data has been read.
  if (!hardware || settings.model.trim_vocabulary)
    hardware = {.ranks = static_cast<int>(settings.resources.min_ranks), .memory = INFINITY};
  return WhyItCannotFit(job, *hardware);
}

}  // namespace muster
