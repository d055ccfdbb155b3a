#include "worker/trainer/parallel/division.h"

#include <algorithm>

#include "worker/trainer/parallel/sharded_vocabulary.h"

namespace muster {
namespace {

// A lane's matrices are slices of the whole ones, as in Megatron-LM (Shoeybi et al., 2019), so its
// products are plain ones.
class DividedOperations final : public DenseOperations {
 public:
  DividedOperations(const Mesh& mesh, Precision precision)
      : DenseOperations(precision), mesh_(mesh) {}

  Units MakeUnits(int64_t total) const override {
    const Seat& seat = mesh_.seat();
    const Extent own = Extent{0, total}.Part(seat.lane(), seat.layout.lanes);
    Units units{total, own.begin, own.size()};
    if (seat.layout.lanes > 1)
      units.add_others = [&mesh = mesh_](const at::Tensor& x) { mesh.lanes().Sum(x); };
    return units;
  }

  Vocabulary MakeVocabulary(Parameters& parameters, ParameterInfo embedding,
                            std::optional<ParameterInfo> head) const override {
    if (mesh_.seat().vocabulary_parts() == 1)
      return DenseOperations::MakeVocabulary(parameters, std::move(embedding), std::move(head));
    const auto [table, matrix] =
        DeclareVocabulary(parameters, std::move(embedding), std::move(head));
    return MakeShardedVocabulary(mesh_, table, matrix, precision(), logits_at_once());
  }

 private:
  const Mesh& mesh_;
};

}  // namespace

std::unique_ptr<Operations> Division::MakeOperations(Precision precision) const {
  return std::make_unique<DividedOperations>(mesh_, precision);
}

void Division::Divide(Model& model, std::vector<int64_t> cuts) {
  if (cuts.empty()) cuts = {0, model.AllStages().end};
  partition_ = {model, std::move(cuts)};
  model.parameters.Restrict([&](ParameterInfo& info) {
    info.owned = partition_.Owned(info, seat());
    info.held = partition_.Held(info, seat());
  });
  if (seat().shard() >= Sharding::kOptimizer) sharded_.emplace(mesh_, partition_, model.parameters);
  model.route = shared_from_this();
}

Group& Division::Connect(const GroupOptions& options) {
  TORCH_INTERNAL_ASSERT(seat().HoldsTheSameAs({seat().layout, options.rank, options.size}));
  Reset();
  mesh_.Connect(options, partition_);
  return mesh_.world();
}

void Division::Abandon() {
  mesh_.Abandon();
  Reset();
}

void Division::Reset() {
  links_.Reset();
  if (sharded_) sharded_->Reset();
}

void Division::NoteUpdate() {
  if (sharded_) sharded_->NoteUpdate();
}

int64_t Division::Passes(int64_t own) {
  return seat().InLockstep() ? std::ranges::max(mesh_.peers().AllCounts(own)) : own;
}

void Division::Open(Direction direction, int64_t stage, int64_t next) {
  if (sharded_) sharded_->Open(direction, stage, next);
}

void Division::Send(Direction direction, const Flow& flow) {
  if (sharded_) sharded_->Close();
  links_.Send(direction, flow);
}

// Even lanes that all have the head take one's word, since processors round differently. It comes
// under a seal, because a stale token would be looked up in the embedding.
at::Tensor Division::FromHead(const at::Tensor& on_host) {
  if (seat().layout.team_size() == 1) return on_host;
  Group& team = mesh_.team();
  at::Tensor value = on_host.clone(at::MemoryFormat::Contiguous);
  auto* bytes = static_cast<char*>(value.data_ptr());
  const int lead = seat().LeadOf(0);
  Group::Counts sizes(team.size());
  sizes[lead] = static_cast<int64_t>(value.nbytes());
  std::ranges::copy(team.AllGatherBytes(std::string_view(bytes, sizes[team.rank()]), sizes)[lead],
                    bytes);
  return value;
}

}  // namespace muster
