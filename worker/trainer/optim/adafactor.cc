#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

#include "worker/trainer/optim/optimizer.h"

namespace muster {
namespace {

// The state is the running mean of the squared gradient: for a matrix by row and by column, and for
// a vector by element, as rows. That is so little that every rank has all of it, in host memory.
class Adafactor final : public Optimizer {
 public:
  explicit Adafactor(const Parameters& parameters) : parameters_(parameters) {
    for (const ParameterInfo& info : parameters.infos()) {
      Entry entry{.info = &info};
      entry.rows = rows_.Declare({info.name, {info.shape.front()}}).info().offset;
      if (info.shape.size() > 1)
        entry.columns = columns_.Declare({info.name, {info.shape.back()}}).info().offset;
      entries_.push_back(entry);
    }
    rows_.Allocate(at::kCPU, /*with_gradients=*/false);
    columns_.Allocate(at::kCPU, /*with_gradients=*/false);
  }

  void Prepare(const Update& update, const std::optional<Pooling>& pooling) override {
    const auto for_shares = [&](const auto& visit) {
      for (size_t i = 0; i < entries_.size(); ++i) {
        const ParameterInfo& info = *entries_[i].info;
        const Box share = pooling ? pooling->share(info) : info.owned;
        if (parameters_.Trains(info) && share.size() > 0)
          visit(i, share, AsMatrix(info, parameters_.gradients(), share));
      }
    };
    const at::Tensor sums = at::zeros({rows_.size() + columns_.size()}, at::kDouble);
    const std::span row_sums(sums.data_ptr<double>(), rows_.size());
    const std::span column_sums(sums.data_ptr<double>() + rows_.size(), columns_.size());
    for_shares([&](size_t i, const Box& share, const at::Tensor& gradient) {
      const Entry& entry = entries_[i];
      double unused = 0;
      SumSquares(gradient, Run(row_sums, entry.rows, share.rows),
                 entry.columns < 0 ? std::span(&unused, 1)
                                   : Run(column_sums, entry.columns, share.columns));
    });
    if (pooling) pooling->sum(sums);

    next_rows_ = rows_.weights().clone();
    next_columns_ = columns_.weights().clone();
    for (Entry& entry : entries_) {
      if (parameters_.Trains(*entry.info)) FindFactors(entry, update, row_sums, column_sums);
    }
    squared_updates_ = at::zeros({std::ssize(entries_)}, at::kDouble);
    for_shares([&](size_t i, const Box& share, const at::Tensor& gradient) {
      squared_updates_.data_ptr<double>()[i] =
          SquaredUpdate(gradient, entries_[i].FactorsOf(share));
    });
    if (pooling) pooling->sum(squared_updates_);
  }

  void Step(const Update& update) override {
    rows_.weights().copy_(next_rows_);
    columns_.weights().copy_(next_columns_);
    for (size_t i = 0; i < entries_.size(); ++i) {
      const ParameterInfo& info = *entries_[i].info;
      if (!parameters_.Trains(info) || info.owned.size() == 0) continue;
      const double rate = update.learning_rate(info.group);
      const double root_mean_square =
          std::sqrt(squared_updates_.data_ptr<double>()[i] / static_cast<double>(info.size()));
      AdafactorUpdate(AsMatrix(info, parameters_.weights(), info.owned),
                      AsMatrix(info, parameters_.gradients(), info.owned),
                      entries_[i].FactorsOf(info.owned), rate / std::max(1.0, root_mean_square),
                      1 - rate * (info.decays ? update.weight_decay : 0));
    }
  }

  std::vector<StateBuffer> State() const override {
    return {{"adafactor_rows", rows_.weights(), rows_.infos(), /*everywhere=*/true},
            {"adafactor_columns", columns_.weights(), columns_.infos(), /*everywhere=*/true}};
  }

 private:
  struct Entry {
    const ParameterInfo* info = nullptr;
    int64_t rows = 0;  // Offsets in the state. A vector has no columns.
    int64_t columns = -1;
    std::vector<double> row_factors;
    std::vector<float> column_factors;

    UpdateFactors FactorsOf(const Box& part) const {
      return {Run(std::span(row_factors), 0, part.rows),
              Run(std::span(column_factors), 0, part.columns)};
    }
  };

  template <typename T>
  static std::span<T> Run(std::span<T> all, int64_t offset, Extent extent) {
    return all.subspan(offset + extent.begin, extent.size());
  }

  static at::Tensor AsMatrix(const ParameterInfo& info, const at::Tensor& flat, const Box& part) {
    return info.In(flat, part).view({part.rows.size(), part.columns.size()});
  }

  // In plain arithmetic, which gives every rank the same bits.
  void FindFactors(Entry& entry, const Update& update, std::span<const double> row_sums,
                   std::span<const double> column_sums) const {
    constexpr double kAddedToSquares = 1e-30;
    const double gain = std::pow(update.StepOf(*entry.info), -0.8);
    const double scale = update.gradient_scale;
    const auto blend = [&](float& mean, double sum, int64_t count) {
      const double square = sum * scale * scale / static_cast<double>(count) + kAddedToSquares;
      return mean = static_cast<float>(mean * (1 - gain) + square * gain);
    };
    const int64_t height = entry.info->Whole().rows.size();
    const int64_t width = entry.info->Whole().columns.size();
    const std::span rows(next_rows_.data_ptr<float>() + entry.rows, height);
    for (int64_t i = 0; i < height; ++i) blend(rows[i], row_sums[entry.rows + i], width);
    const double mean = entry.columns < 0 ? 1
                                          : std::accumulate(rows.begin(), rows.end(), 0.0) /
                                                static_cast<double>(height);
    entry.row_factors.resize(height);
    for (int64_t i = 0; i < height; ++i)
      entry.row_factors[i] = row_sums[entry.rows + i] == 0 ? 0 : std::sqrt(mean / rows[i]);
    entry.column_factors.assign(width, static_cast<float>(scale));
    for (int64_t i = 0; entry.columns >= 0 && i < width; ++i) {
      const double blended = blend(next_columns_.data_ptr<float>()[entry.columns + i],
                                   column_sums[entry.columns + i], height);
      entry.column_factors[i] = static_cast<float>(scale / std::sqrt(blended));
    }
  }

  const Parameters& parameters_;
  Parameters rows_;
  Parameters columns_;
  // What Prepare leaves for Step.
  std::vector<Entry> entries_;
  at::Tensor next_rows_;
  at::Tensor next_columns_;
  at::Tensor squared_updates_;
};

}  // namespace

std::unique_ptr<Optimizer> MakeAdafactor(const Parameters& parameters) {
  return std::make_unique<Adafactor>(parameters);
}

}  // namespace muster
