#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "tests/unit/testing.h"
#include "worker/trainer/checkpoint/checkpoint.h"
#include "worker/trainer/weights/pickle.h"
#include "worker/trainer/weights/pytorch_file.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {
namespace {

using namespace std::string_literals;

// {"w": a 2 × 2 transposed view of the storage 1, 2, 3, 4}, in the legacy format.
std::string LegacyFile() {
  const std::string none = "\x80\x02N.";
  const std::array<float, 4> storage = {1, 2, 3, 4};
  return none + none + none +
         "\x80\x02"
         "ccollections\nOrderedDict\n)Rq\x00(U\x01w"
         "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x01kU\x03"
         "cpuK\x04NtQK\x00K\x02K\x02\x86K\x01K\x02\x86\x89}tRu."
         "\x80\x02]U\x01ka."
         "\x04\0\0\0\0\0\0\0"s +
         std::string(reinterpret_cast<const char*>(storage.data()), sizeof storage);
}

// Reads every element, so that a view out of bounds would be touched.
void ReadAll(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.numel() < 1'000'000) tensor.clone();
  }
}

TEST(PytorchFile, HonoursStridesAndSurvivesCorruption) {
  const Scratch scratch;
  EXPECT_TRUE(ReadPytorchFile(scratch.Write("w", LegacyFile()))
                  .at("w")
                  .equal(at::arange(1, 5, at::kFloat).view({2, 2}).t()));
  ExpectSurvivesCorruption(LegacyFile(), 1500, [&](const std::string& bytes) {
    ReadAll(ReadPytorchFile(scratch.Write("w", bytes)));
  });
}

TEST(Pickle, DeepNestingNeedsNoStack) {
  const std::string text = "\x80\x02N" + std::string(1'000'000, '\x85') + ".";
  std::string_view bytes = text;
  EXPECT_EQ(Pickle(bytes).root().kind, Pickle::Kind::kSequence);
  EXPECT_TRUE(bytes.empty());
}

TEST(StoredTensor, NoViewReachesOutsideItsBytes) {
  const std::string bytes(16, '\0');
  using Sizes = std::vector<int64_t>;
  for (const StoredTensor& stored :
       std::vector<StoredTensor>{{at::kFloat, {5}},
                                 {at::kFloat, {4}, std::nullopt, 1},
                                 {at::kFloat, {-1}},
                                 {at::kFloat, {2}, Sizes{-1}, 1},
                                 {at::kFloat, {3}, Sizes{INT64_MAX}},
                                 {at::kFloat, {1LL << 32, 1LL << 32}}}) {
    EXPECT_THAT(ErrorOf([&] { ViewStoredTensor(stored, bytes, nullptr); }),
                HasSubstr("doesn't fit"));
  }
}

TEST(Safetensors, SurvivesCorruption) {
  const Scratch scratch;
  std::string valid;
  WriteSafetensors({{"a", at::zeros({2, 3})}, {"b", at::zeros({1})}},
                   [&](std::string_view bytes) { valid += bytes; });
  ExpectSurvivesCorruption(valid, 1000, [&](const std::string& bytes) {
    ReadAll(ReadSafetensors(scratch.Write("w", bytes)));
  });
}

TEST(Checkpoint, AnyNumberOfRanksSavesTheWholeState) {
  const Scratch scratch;
  const BlobStore store(scratch / "blobs");
  std::vector<ParameterInfo> parameters = {{.name = "matrix", .shape = {7, 3}},
                                           {.name = "short", .shape = {2}, .offset = 21}};
  for (ParameterInfo& info : parameters) info.held = info.Whole();
  const std::vector<StateBuffer> state = {
      {"weights", at::arange(23, at::kFloat), parameters},
      {"mean", at::arange(23, at::kFloat).neg(), parameters, /*everywhere=*/true}};
  CheckpointShare snapshot({Json::object()});
  for (const int ranks : {1, 2, 3, 9}) {
    v1::Manifest manifest;
    for (int rank = 0; rank < ranks; ++rank) {
      snapshot.Take(state, {}, rank, ranks, [&](const ParameterInfo& info, int of) {
        return Box{info.held.rows, info.held.columns.Part(of, ranks)};
      });
      v1::CheckpointPart part;
      snapshot.Write(store, part);
      *manifest.mutable_index() = part.index();
      *manifest.add_shards() = part.shard();
    }
    const std::vector<StateBuffer> loaded = {{"weights", at::zeros({23}), parameters},
                                             {"mean", at::zeros({23}), parameters}};
    LoadCheckpoint(manifest, store, loaded);
    EXPECT_TRUE(loaded[0].flat.equal(state[0].flat) && loaded[1].flat.equal(state[1].flat))
        << ranks;
    manifest.mutable_shards()->RemoveLast();
    EXPECT_THAT(ErrorOf([&] { LoadCheckpoint(manifest, store, loaded); }, ErrorKind::kDamaged),
                HasSubstr("can't load"));
  }
}

}  // namespace
}  // namespace muster
