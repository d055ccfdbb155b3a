#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "worker/trainer/kernels/int8_matrix.h"
#include "worker/trainer/kernels/multiply.h"
#include "worker/trainer/kernels/nf4.h"
#include "worker/trainer/layers/box.h"

namespace muster {

// Each can have a learning rate of its own.
enum class ParameterGroup : uint8_t { kEmbedding, kHead, kEncoder, kDecoder, kNorms };
inline constexpr std::array kGroupNames = {"embedding", "head", "encoder", "decoder", "norms"};

// What the rows are that a parameter is applied to. A token may have one for each head.
enum class Rows : uint8_t { kSources, kTargets, kLabels, kSequences };

class ParcelGradients;

struct ParameterInfo {
  std::string name;            // As in Transformers' state dict.
  std::vector<int64_t> shape;  // Of the whole.
  double initial_mean = 0;
  double initial_deviation = 0;
  ParameterGroup group = ParameterGroup::kEmbedding;
  bool decays = true;
  bool overflows_fp16 = false;
  bool sparse = false;   // Only the rows of the step's tokens get a gradient.
  bool adapter = false;  // LoRA's.
  bool bias = false;  // A projection's. It lies behind its sublayer's matrices, so those can join.
  bool frozen = false;  // It is saved with the weights that train, and never changes.
  bool nf4 = false;     // A fixed matrix that is held in four bits, outside the flat buffers.
  // It is applied to each head or inner feature, so a rank that has some of those finds a part of
  // its gradient.
  bool serves_units = false;
  // For each axis, the heads or inner features that it runs over; 0 if it doesn't. In the
  // vocabulary, tokens are the rows, unless the columns have units.
  std::array<int64_t, 2> units{};
  std::optional<Rows> rows;  // If they aren't those of its sublayer.

  // Parameters sets the rest.
  int64_t sublayer = -1;  // That it belongs to. The vocabulary belongs to none.
  int64_t whole_offset =
      0;               // Where it would be if all were held whole, in the order of declaration.
  Box held;            // What the flat buffers have of it,
  int64_t offset = 0;  // and where.
  Box owned;           // The rows of that which this rank updates.

  int64_t size() const;
  Box Whole() const { return {{0, shape[0]}, {0, shape.size() > 1 ? shape[1] : 1}}; }
  // In the flat buffers, with the gap after it.
  Extent Place() const;
  bool IsOfVocabulary() const {
    return group == ParameterGroup::kEmbedding || group == ParameterGroup::kHead;
  }
  // This parameter's part of a buffer that is laid out like the weights.
  at::Tensor In(const at::Tensor& flat) const;
  at::Tensor In(const at::Tensor& flat, const Box& part) const { return part.In(In(flat), held); }
};

// Sets the offsets of a flat buffer that has each one's `held`, and returns its size.
int64_t LayOut(std::vector<ParameterInfo>& infos);
// Rows of a sparse parameter take no host memory until they are written.
at::Tensor ZerosFor(const std::vector<ParameterInfo>& infos, at::TensorOptions options);

// The weights that train are in one flat buffer, and their gradients in another. Any that never do
// are `fixed`, in a third, which is no part of a job's state.
class Parameters {
 public:
  using Choice = std::function<bool(const ParameterInfo&)>;

  // Copies of the matrices for generation on a CPU, each made when it is first needed.
  using Int8Copies = std::map<std::pair<const ParameterInfo*, int64_t>, Int8Matrix>;

  // A handle that stays valid when the buffers are replaced.
  class Handle {
   public:
    Handle(const Parameters& owner, size_t index, bool fixed)
        : owner_(&owner), index_(index), fixed_(fixed) {}
    at::Tensor Weight() const;
    // A matrix for a product: its rounded copy if one is kept, and otherwise the weight.
    at::Tensor Operand(Precision precision) const;
    // out = x × the matrix's transpose.
    void Project(const at::Tensor& out, const at::Tensor& x, Precision precision) const;
    // The matrix or bias that has this one's rows and then the next's, if they lie so in memory.
    std::optional<Handle> JoinedWith(const Handle& next) const;
    int64_t rows() const;
    // Undefined unless it trains now.
    at::Tensor Gradient() const;

    // The rest are for the layers, whose gradients may be summed by parcel.

    // Has `add` add the gradient that some of `rows` give, until it has been given them all. The
    // gradient that it gets is undefined unless the parameter trains.
    void AddGradient(int64_t rows, const std::function<void(Extent, const at::Tensor&)>& add) const;
    // The backward pass of Project, for the matrix and then for x. The second adds to its result,
    // or defines it.
    void AddMatrixGradient(const at::Tensor& x, const at::Tensor& out_gradient,
                           Precision precision) const;
    void AddInputGradient(at::Tensor& x_gradient, const at::Tensor& out_gradient,
                          Precision precision, at::ScalarType type) const;
    // The backward pass of a bias that was added to every row.
    void AddColumnSums(const at::Tensor& out_gradient) const;
    const ParameterInfo& info() const;

   private:
    // `first` is where `flat` begins among the parameters.
    at::Tensor In(const at::Tensor& flat, int64_t first = 0) const;
    // The runs of rows that get a product of their own. Empty if one serves all.
    std::vector<Extent> SeparateRows(const at::Tensor& x) const;
    // Calls `visit` with each that was joined, and with its columns of the outputs.
    void ForEachJoined(const std::function<void(const ParameterInfo&, Extent)>& visit) const;

    const Parameters* owner_;
    size_t index_;  // In the order of declaration.
    bool fixed_;
    int64_t joined_rows_ = 0;  // Beyond its own.
  };

  // What stands in for a parameter of which the buffers have too little to compute with.
  struct Loan {
    at::Tensor weight;
    at::Tensor gradient;
  };
  using Loans = std::map<const ParameterInfo*, Loan>;

  // Puts another buffer in the weights' place for as long as it lives.
  class Substitution {
   public:
    Substitution(Parameters& owner, at::Tensor weights)
        : owner_(owner), original_(std::exchange(owner.weights_, std::move(weights))) {}
    Substitution(const Substitution&) = delete;
    Substitution& operator=(const Substitution&) = delete;
    ~Substitution() { owner_.weights_ = original_; }

   private:
    Parameters& owner_;
    at::Tensor original_;
  };

  // For as long as it lives, forward products use these copies. With null it does nothing. The
  // weights must be the same whenever the same copies are given.
  class InInt8 {
   public:
    InInt8(const Parameters& owner, Int8Copies* copies) : owner_(owner) { owner_.int8_ = copies; }
    InInt8(const InInt8&) = delete;
    InInt8& operator=(const InInt8&) = delete;
    ~InInt8() { owner_.int8_ = nullptr; }

   private:
    const Parameters& owner_;
  };

  // The weights and the fixed ones in 16 bits, from `first` on. Each is made when first needed.
  struct Rounded {
    std::array<at::Tensor, 2> flat;
    std::array<int64_t, 2> first{};
  };

  // With no choice, none is fixed.
  explicit Parameters(Choice is_fixed = nullptr) : is_fixed_(std::move(is_fixed)) {}
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  // It is held and owned whole.
  Handle Declare(ParameterInfo info);
  // Those that are declared from now on belong to it.
  void BeginSublayer(int64_t sublayer, Rows rows) {
    sublayer_ = sublayer;
    rows_ = rows;
  }
  // After the last Declare. `choose` sets each one's `held` and `owned`.
  void Restrict(const std::function<void(ParameterInfo&)>& choose);
  // After both. Everything starts at zero.
  void Allocate(at::Device device, bool with_gradients = true, at::ScalarType type = at::kFloat);
  // The same on every device, and in every layout.
  void InitializeRandomly(int64_t seed, const Choice& which = nullptr);
  bool IsFixed(const ParameterInfo& info) const { return is_fixed_ && is_fixed_(info); }
  // The fixed ones too.
  void ForEach(const std::function<void(const ParameterInfo&)>& visit) const;
  // Has `write` set each chosen one. It gets a tensor for the `held` of the info that it gets,
  // which for a matrix in four bits reaches to the ends of its blocks.
  void Fill(const Choice& which,
            const std::function<void(const ParameterInfo&, const at::Tensor&)>& write);
  // A part of what is held of one of this object's own infos, in the weights' type.
  at::Tensor Read(const ParameterInfo& info, const Box& part) const;
  // For as long as the result lives, the weights must not change, and each is rounded only once.
  // Otherwise, or if there is no room for such a copy, each product rounds its own.
  std::shared_ptr<Rounded> KeepRounded() const;
  // For one that must change all the same, as when its peers' rows arrive.
  void RoundAgain(const ParameterInfo& info) const;
  void SetRoomToRound(bool room) { room_to_round_ = room; }
  // While this is on, only the embedding and the head train.
  void TrainOnlyVocabulary(bool only) { only_vocabulary_ = only; }
  bool Trains(const ParameterInfo& info) const {
    return !info.frozen && (!only_vocabulary_ || info.IsOfVocabulary());
  }
  // Zero gradients in a new buffer: an abandoned collective may still write to the old one.
  void ReplaceGradients();

  // While there is one, the layers' gradients are its integers.
  void SumByParcel(const ParcelGradients* parcels) const { parcels_ = parcels; }

  Loans& loans() { return loans_; }
  const std::vector<ParameterInfo>& infos() const { return infos_; }
  const std::vector<ParameterInfo>& fixed_infos() const { return fixed_infos_; }
  bool only_vocabulary() const { return only_vocabulary_; }
  int64_t size() const { return size_; }
  int64_t FixedBytes() const;
  const at::Tensor& weights() const { return weights_; }
  const at::Tensor& gradients() const { return gradients_; }

 private:
  at::Tensor FromNf4(const ParameterInfo& info, const Box& part, at::ScalarType type) const;

  std::vector<ParameterInfo> infos_;
  int64_t size_ = 0;
  at::Tensor weights_;
  at::Tensor gradients_;
  bool only_vocabulary_ = false;
  Choice is_fixed_;
  std::vector<ParameterInfo> fixed_infos_;
  int64_t fixed_size_ = 0;
  at::Tensor fixed_;
  std::map<const ParameterInfo*, Nf4Matrix> nf4_;
  // The first of each pair is for those that train, and the second for the fixed ones.
  std::array<std::vector<size_t>, 2> places_;  // Among the infos, in the order of declaration.
  std::array<int64_t, 2> whole_size_{};
  int64_t sublayer_ = -1;
  Rows rows_ = Rows::kLabels;
  Loans loans_;
  bool room_to_round_ = true;
  mutable std::weak_ptr<Rounded> rounded_;
  mutable Int8Copies* int8_ = nullptr;
  mutable const ParcelGradients* parcels_ = nullptr;
};

}  // namespace muster
