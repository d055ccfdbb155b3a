#include "worker/trainer/kernels/int8_blocks.h"

#include "worker/trainer/kernels/dispatch.h"

namespace muster {

at::Tensor ToInt8Blocks(const at::Tensor& x, int64_t blocks, uint64_t key) {
  const at::Tensor wide = x.to(at::kFloat);
  at::Tensor rows = x.new_empty({blocks, sizeof(Int8Block)}, at::kByte);
  KernelsFor(x).ToInt8(
      {blocks, x.numel(), Data(wide), reinterpret_cast<Int8Block*>(Data<uint8_t>(rows))}, key);
  return rows;
}

at::Tensor SumOfInt8Blocks(const at::Tensor& rows, int64_t size) {
  at::Tensor sum = rows.new_empty({size}, at::kFloat);
  KernelsFor(sum).SumInt8(
      {rows.size(1), size, Data(sum), reinterpret_cast<Int8Block*>(Data<uint8_t>(rows))},
      rows.size(0));
  return sum;
}

}  // namespace muster
