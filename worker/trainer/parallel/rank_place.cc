#include "worker/trainer/parallel/rank_place.h"

#include <algorithm>

#include "worker/trainer/parallel/sharded_vocabulary.h"

namespace muster {
namespace {

// A tensor rank's matrices are slices of the whole ones, as in Megatron-LM (Shoeybi et al., 2019),
// so its products are plain ones.
class DividedOperations final : public DenseOperations {
 public:
  DividedOperations(RankPlace& place, Precision precision)
      : DenseOperations(precision), place_(place) {}

  Units MakeUnits(int64_t total) const override {
    const MeshCoordinate& coordinate = mesh_.coordinate();
    const Extent own = Extent{0, total}.Part(coordinate.tensor_rank(), coordinate.layout.tensor);
    Units units{total, own.begin, own.size()};
    if (coordinate.layout.tensor > 1)
      units.add_others = [&mesh = mesh_](const at::Tensor& x) { mesh.tensor().Sum(x); };
    return units;
  }

  Vocabulary MakeVocabulary(Parameters& parameters, VocabularyInfo info) const override {
    const VocabularyBlocks blocks(info.embedding.shape[0], place_.by_parcel());
    const VocabularyWeights weights(parameters, std::move(info));
    Vocabulary plain =
        mesh_.coordinate().vocabulary_parts() == 1
            ? MakeWholeVocabulary(weights)
            : MakeShardedVocabulary(mesh_, weights, blocks, precision(), logits_at_once());
    if (!place_.by_parcel()) return plain;
    return MakeParcelVocabulary(mesh_, place_.vocabulary_pass(), weights, std::move(plain));
  }

 private:
  RankPlace& place_;
  const Mesh& mesh_ = place_.mesh();
};

}  // namespace

std::unique_ptr<Operations> RankPlace::MakeOperations(Precision precision) {
  return std::make_unique<DividedOperations>(*this, precision);
}

void RankPlace::Divide(Model& model, std::vector<int64_t> cuts) {
  if (cuts.empty()) cuts = {0, model.AllSublayers().end};
  partition_ = {model, std::move(cuts), by_parcel_};
  model.parameters.Restrict([&](ParameterInfo& info) {
    info.owned = partition_.Owned(info, coordinate());
    info.held = partition_.Held(info, coordinate());
  });
  if (coordinate().shard() >= Sharding::kOptimizer)
    sharded_.emplace(mesh_, partition_, model.parameters);
  model.route = shared_from_this();
}

void RankPlace::Connect(const GroupOptions& options) {
  TORCH_INTERNAL_ASSERT(
      coordinate().HoldsTheSameAs({coordinate().layout, options.rank, options.size}));
  Reset();
  mesh_.Connect(options, partition_);
}

void RankPlace::Abandon() {
  mesh_.Abandon();
  Reset();
}

void RankPlace::Reset() {
  links_.Reset();
  vocabulary_pass_ = {};
  if (sharded_) sharded_->Reset();
}

void RankPlace::NoteUpdate() {
  if (sharded_) sharded_->NoteUpdate();
}

int64_t RankPlace::Passes(int64_t own) {
  return coordinate().InLockstep() ? std::ranges::max(mesh_.peers().AllCounts(own)) : own;
}

void RankPlace::Open(Direction direction, int64_t sublayer, int64_t next) {
  if (sharded_) sharded_->Open(direction, sublayer, next);
}

void RankPlace::Send(Direction direction, const Flow& flow) {
  if (sharded_) sharded_->Close();
  links_.Send(direction, flow);
}

// Even tensor ranks that all have the head take one's word, since processors round differently. It
// comes under a seal, because a stale token would be looked up in the embedding.
at::Tensor RankPlace::FromHead(const at::Tensor& on_host) {
  if (coordinate().layout.replica_size() == 1) return on_host;
  Group& replica = mesh_.replica();
  at::Tensor value = on_host.clone(at::MemoryFormat::Contiguous);
  auto* bytes = static_cast<char*>(value.data_ptr());
  const int lead = coordinate().LeadOf(0);
  Group::Counts sizes(replica.size());
  sizes[lead] = static_cast<int64_t>(value.nbytes());
  std::ranges::copy(
      replica.AllGatherBytes(std::string_view(bytes, sizes[replica.rank()]), sizes)[lead], bytes);
  return value;
}

}  // namespace muster
