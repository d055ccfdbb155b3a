// A model that a command line names, loaded whole in this process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/job/job_file.h"
#include "worker/trainer/layers/model.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

class NamedModel {
 public:
  // `name` is a folder, a Hub name or job:ID. `overrides` are keys of a job that only generates.
  NamedModel(const std::string& name, std::vector<std::string> overrides);

  const JobFile& job() const { return job_; }
  const Pretrained& pretrained() const { return pretrained_; }
  const RankPlace& place() const { return *place_; }
  // Only once. Any adapter is merged.
  std::unique_ptr<Model> Load(at::Device device);

 private:
  TemporaryFolder scratch_;
  JobFile job_;
  Pretrained pretrained_;
  std::shared_ptr<RankPlace> place_ = std::make_shared<RankPlace>();
};

}  // namespace muster
