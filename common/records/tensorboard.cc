#include "common/records/tensorboard.h"

#include <absl/crc/crc32c.h>

#include <bit>

#include "proto/tensorboard.pb.h"

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename Integer>
std::string BytesOf(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// TFRecord's framing: the length and then the message, each followed by its masked checksum.
std::string Framed(const tensorboard::Event& event) {
  const auto checked = [](const std::string& bytes) {
    const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
    return bytes + BytesOf<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
  };
  const std::string message = event.SerializeAsString();
  return checked(BytesOf<uint64_t>(message.size())) + checked(message);
}

}  // namespace

std::string TensorBoardHeader() {
  tensorboard::Event event;
  event.set_file_version("brain.Event:2");
  return Framed(event);
}

std::string TensorBoardRecord(const Json& row) {
  tensorboard::Event event;
  event.set_step(row.value("step", int64_t{0}));
  event.set_wall_time(row.value("time", 0.0));
  for (const auto& [key, value] : row.items()) {
    if (key == "step" || key == "time" || !value.is_number()) continue;
    tensorboard::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(key);
    scalar.set_value(value.get<float>());
  }
  return Framed(event);
}

}  // namespace muster
