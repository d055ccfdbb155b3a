#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "worker/trainer/data/cache/example.h"
#include "worker/trainer/text/spans.h"

namespace muster {

// Cuts documents into examples, and loses none of their tokens. A model predicts each
// piece from the token before it, or fills in hidden spans, as its TextSpec says. Safe to share
// between threads.
class DocumentEncoder {
 public:
  DocumentEncoder(const ReadingSettings& data, const TokenizerOptions& options);

  std::vector<EncodedExample> Encode(const Dialogue& document) const;

 private:
  std::vector<EncodedExample> Pieces(Passage& passage) const;
  // Made at first need, since a job with no documents may have no sentinels.
  const SpanCorruption& Corruption() const;

  TokenizerOptions options_;
  size_t piece_tokens_;
  bool sign_;
  bool first_rules_;
  mutable std::mutex mutex_;
  mutable std::optional<SpanCorruption> corruption_;  // Guarded by `mutex_` until it is made.
};

}  // namespace muster
