// The environment of a command's program.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "common/os/address.h"
#include "proto/trainer.pb.h"

namespace muster {

using Variables = std::map<std::string, std::string>;

// What a rank tells its peers before any program starts.
struct RankPlace {
  Address store;        // Rank 0's is where the ranks meet.
  std::string machine;  // Equal for ranks that can share cards and a folder.
  std::string card;     // As CUDA_VISIBLE_DEVICES names it; empty for a CPU.
  std::string folder;   // Its scratch folder.
};

// A run of ranks that are one node to the program.
struct LocalGroup {
  int first = 0;
  int size = 1;
  int index = 0;  // Among the job's groups,
  int count = 1;  // of which there are so many.
};

RankPlace OwnPlace(const v1::TrainerSetup& setup);
LocalGroup GroupOf(int rank, const std::vector<RankPlace>& places, bool like_torchrun);

// Those that hold for `setup` and the program alike: the worker's, `env` and `secrets`. Throws
// kInvalid if a secret has no value.
Variables JobVariables(const v1::TrainerSetup& setup, const JobSettings& settings);
// torchrun's.
Variables RankVariables(const v1::TrainerSetup& setup, int rank,
                        const std::vector<RankPlace>& places, const LocalGroup& group);

}  // namespace muster
