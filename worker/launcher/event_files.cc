#include "worker/launcher/event_files.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"

namespace muster {
namespace {

constexpr size_t kMostEventFiles = 64;

// Muster's own name for what Trainer, Lightning and PyTorch's tutorials call it; else the tag.
std::string NameOfTag(const std::string& tag) {
  static const std::map<std::string, std::string> kNames = {
      {"train/loss", "loss"},
      {"train_loss", "loss"},
      {"train_loss_step", "loss"},
      {"loss/train", "loss"},
      {"eval/loss", "validation_loss"},
      {"val/loss", "validation_loss"},
      {"val_loss", "validation_loss"},
      {"loss/val", "validation_loss"},
      {"train/learning_rate", "learning_rate"},
      {"train/grad_norm", "grad_norm"},
      {"train/epoch", "epoch"}};
  const auto found = kNames.find(Lower(tag));
  return found == kNames.end() ? Printable(tag.substr(0, 64)) : found->second;
}

}  // namespace

bool IsEventFile(const fs::path& name) {
  return name.filename().string().find(".tfevents.") != std::string::npos;
}

void EventFiles::Follow(const fs::path& path) {
  try {
    if (readers_.size() < kMostEventFiles) readers_.try_emplace(path, path);
  } catch (const Error&) {
    return;  // The program has removed it already.
  }
}

std::vector<v1::StepMetrics> EventFiles::Read(size_t most_events) {
  std::map<int64_t, v1::StepMetrics> steps;
  for (auto& [path, reader] : readers_) {
    for (size_t count = 0; count < most_events; ++count) {
      const auto scalars = reader.Next();
      if (!scalars) break;
      if (scalars->step < 1 || scalars->step > 1'000'000'000 || scalars->values.empty()) continue;
      v1::StepMetrics later;
      for (const auto& [tag, value] : scalars->values) {
        const std::string name = NameOfTag(tag);
        if (name != "step" && name != "time" && name != "ranks")
          (*later.mutable_reported())[name] = std::clamp(value, -1e100, 1e100);
      }
      v1::StepMetrics& row = steps[scalars->step];
      row.set_step(scalars->step);
      // A writer may flush minutes later.
      if (scalars->time > 0 && scalars->time < 1e11)
        row.set_time(std::llround(scalars->time * 1000));
      AddReported(row, later);
    }
  }
  std::vector<v1::StepMetrics> rows;
  rows.reserve(steps.size());
  for (auto& [step, row] : steps) rows.push_back(std::move(row));
  return rows;
}

}  // namespace muster
