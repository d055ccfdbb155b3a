#include "worker/trainer/parallel/rank_place.h"

#include <algorithm>

#include "worker/trainer/parallel/sharded_vocabulary.h"

namespace muster {
namespace {

// A tensor rank's matrices are slices of the whole ones, as in Megatron-LM (Shoeybi et al., 2019),
// so its products are plain ones.
class DividedOperations final : public DenseOperations {
 public:
  DividedOperations(const Mesh& mesh, Precision precision)
      : DenseOperations(precision), mesh_(mesh) {}

  Units MakeUnits(int64_t total) const override {
    const MeshCoordinate& coordinate = mesh_.coordinate();
    const Extent own = Extent{0, total}.Part(coordinate.tensor_rank(), coordinate.layout.tensor);
    Units units{total, own.begin, own.size()};
    if (coordinate.layout.tensor > 1)
      units.add_others = [&mesh = mesh_](const at::Tensor& x) { mesh.tensor().Sum(x); };
    return units;
  }

  Vocabulary MakeVocabulary(Parameters& parameters, VocabularyInfo info) const override {
    if (mesh_.coordinate().vocabulary_parts() == 1)
      return DenseOperations::MakeVocabulary(parameters, std::move(info));
    return MakeShardedVocabulary(mesh_, {parameters, std::move(info)}, precision(),
                                 logits_at_once());
  }

 private:
  const Mesh& mesh_;
};

}  // namespace

std::unique_ptr<Operations> RankPlace::MakeOperations(Precision precision) const {
  return std::make_unique<DividedOperations>(mesh_, precision);
}

void RankPlace::Divide(Model& model, std::vector<int64_t> cuts) {
  if (cuts.empty()) cuts = {0, model.AllSublayers().end};
  partition_ = {model, std::move(cuts)};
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
