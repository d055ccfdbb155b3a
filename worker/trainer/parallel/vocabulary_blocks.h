#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/job/parallelism.h"
#include "worker/trainer/layers/box.h"

namespace muster {

// A vocabulary's rows in runs that no rank's part cuts through.
struct VocabularyBlocks {
  // Unless gradients are summed by parcel, each row is a block.
  VocabularyBlocks(int64_t rows, bool by_parcel)
      : rows(rows), count(by_parcel ? std::min<int64_t>(rows, kVocabularyBlocks) : rows) {}

  Extent RowsOf(Extent blocks) const {
    return {rows * blocks.begin / count, rows * blocks.end / count};
  }
  Extent RowsOf(int64_t block) const { return RowsOf({block, block + 1}); }
  Extent BlocksOfPart(int part, int parts) const { return Extent{0, count}.Part(part, parts); }
  Extent RowsOfPart(int part, int parts) const { return RowsOf(BlocksOfPart(part, parts)); }
  // Each part's first block, then the number of blocks.
  std::vector<int64_t> EvenCuts(int parts) const {
    std::vector<int64_t> cuts = {0};
    for (int part = 0; part < parts; ++part) cuts.push_back(BlocksOfPart(part, parts).end);
    return cuts;
  }

  int64_t rows;
  int64_t count;
};

}  // namespace muster
