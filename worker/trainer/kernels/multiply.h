// Products of matrices. An operand is contiguous, or the transpose of one that is. On a CPU all are
// fp32, though with kBf16, `b` and `sum` may be stored as bfloat16. On a GPU any may be in 16 bits,
// and have gaps between its rows.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// In 16 bits the operands are rounded and the sums are in fp32, as under PyTorch's autocast. A CPU
// rounds to bfloat16 as it packs the operands, so it needs no copies. It only imitates fp16, at a
// cost. kTf32 is kFp32 on a CPU, and on a card that has no TF32.
enum class Precision : uint8_t { kFp32, kBf16, kFp16, kTf32 };

// The type in which an operand needs no conversion.
at::ScalarType OperandType(Precision precision, at::Device device);

at::Tensor Multiply(const at::Tensor& a, const at::Tensor& b, Precision precision,
                    at::ScalarType type = at::kFloat);
void MultiplyInto(at::Tensor out, const at::Tensor& a, const at::Tensor& b, Precision precision);
// An undefined `sum` counts as zero, and becomes of that `type`.
void AddProduct(at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, Precision precision,
                at::ScalarType type = at::kFloat);

}  // namespace muster
