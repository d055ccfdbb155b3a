#include "worker/trainer/adapt/new_rows.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <absl/container/flat_hash_map.h>

#include <numeric>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "worker/trainer/adapt/new_tokenizer.h"
#include "worker/trainer/kernels/portable_math.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

// SentencePiece has two tokens for a letter such as A, and uses only the one that isn't a byte.
using Spelling = std::pair<std::string, bool>;

Spelling SpellingOf(const Tokenizer& tokenizer, int32_t id) {
  const std::optional<uint8_t> byte = ByteOfPiece(tokenizer.vocabulary().pieces[id].text);
  if (byte) return {std::string(1, static_cast<char>(*byte)), true};
  return {tokenizer.Bytes({&id, 1}), false};
}

at::Tensor UnitRows(std::vector<TokenVector>& vectors) {
  const at::Tensor rows = at::from_blob(
      vectors.data(), {std::ssize(vectors), static_cast<int64_t>(std::tuple_size_v<TokenVector>)});
  return rows.div(rows.norm(2, 1, /*keepdim=*/true).clamp_min(1e-12));
}

}  // namespace

RowRecipe SpecialRows(const Tokenizer& old, const Tokenizer& now) {
  RowRecipe recipe(now.size());
  for (const auto& [text, token] : KeptTokens(old)) {
    if (const auto& added = now.vocabulary().added_tokens; added.contains(text))
      recipe[added.at(text).id] = {{token.id}};
  }
  return recipe;
}

RowRecipe SharedRows(const Tokenizer& old, const Tokenizer& now) {
  absl::flat_hash_map<Spelling, int32_t> old_ids;
  for (int32_t id = 0; id < std::ssize(old.vocabulary().pieces); ++id)
    old_ids.emplace(SpellingOf(old, id), id);
  RowRecipe recipe = SpecialRows(old, now);
  for (int32_t id = 0; id < now.size(); ++id) {
    if (!recipe[id].empty()) continue;
    const Spelling spelling = SpellingOf(now, id);
    auto found = old_ids.find(spelling);
    if (found == old_ids.end()) found = old_ids.find({spelling.first, !spelling.second});
    if (found != old_ids.end()) recipe[id] = {{found->second}};
  }
  return recipe;
}

void AddMeans(const Tokenizer& old, const Tokenizer& now, RowRecipe& recipe) {
  for (int32_t id = 0; id < now.size(); ++id) {
    const std::string text = now.Bytes({&id, 1});
    if (!recipe[id].empty() || !IsUtf8(text)) continue;
    std::vector<int32_t> pieces = old.Encode(text, TextRole::kContinuation);
    std::erase(pieces, old.unknown_id());
    for (const int32_t piece : pieces)
      recipe[id].push_back({piece, 1 / static_cast<float>(pieces.size())});
  }
}

// Michelot's algorithm: scores at or below the threshold drop out, which raises it.
double SparsemaxThreshold(std::span<const float> scores) {
  std::vector<double> left(scores.begin(), scores.end());
  for (;;) {
    const double threshold =
        (std::accumulate(left.begin(), left.end(), 0.0) - 1) / static_cast<double>(left.size());
    if (std::erase_if(left, [&](double score) { return score <= threshold; }) == 0)
      return threshold;
  }
}

void AddNeighbours(const std::map<int32_t, TokenVector>& vectors, RowRecipe& recipe) {
  std::vector<int32_t> shared_old_ids;
  std::vector<int32_t> new_ids;
  std::vector<TokenVector> shared_vectors;
  std::vector<TokenVector> new_vectors;
  for (const auto& [id, vector] : vectors) {
    const bool shared = !recipe[id].empty();
    (shared ? shared_old_ids : new_ids).push_back(shared ? recipe[id][0].old_id : id);
    (shared ? shared_vectors : new_vectors).push_back(vector);
  }
  if (shared_vectors.empty() || new_vectors.empty()) return;
  const at::Tensor shared_sd = UnitRows(shared_vectors);
  auto id = new_ids.begin();
  for (const at::Tensor& some_nd : UnitRows(new_vectors).split(256)) {
    const at::Tensor cosines_ns = some_nd.mm(shared_sd.t());
    for (int64_t row = 0; row < cosines_ns.size(0); ++row, ++id) {
      const std::span<const float> cosines(cosines_ns[row].data_ptr<float>(),
                                           shared_old_ids.size());
      const double threshold = SparsemaxThreshold(cosines);
      for (size_t i = 0; i < cosines.size(); ++i) {
        if (cosines[i] > threshold)
          recipe[*id].push_back({shared_old_ids[i], static_cast<float>(cosines[i] - threshold)});
      }
    }
  }
}

at::Tensor MakeRows(const RowRecipe& recipe, const at::Tensor& old_vd, uint64_t key) {
  const at::Tensor old = old_vd.to(at::kFloat).contiguous();
  const int64_t width = old.size(1);
  const auto [mean, spread] = MeansAndDeviations(old);
  const at::Tensor rows = at::zeros({std::ssize(recipe), width});
  const float* from = old.data_ptr<float>();
  auto* to = rows.data_ptr<float>();
  at::parallel_for(0, rows.size(0), 64, [&](int64_t begin, int64_t end) {
    for (int64_t id = begin; id < end; ++id) {
      float* row = to + id * width;
      for (int64_t i = 0; recipe[id].empty() && i < width; ++i)
        row[i] = mean[i] + spread[i] * NearlyNormal(key, id * width + i);
      for (const auto [old_id, weight] : recipe[id]) {
        // A tokenizer may have added tokens that its model has no row for.
        const float* part = old_id < old.size(0) ? from + old_id * width : mean.data();
        for (int64_t i = 0; i < width; ++i) row[i] += weight * part[i];
      }
    }
  });
  return rows;
}

}  // namespace muster
