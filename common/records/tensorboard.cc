#include "common/records/tensorboard.h"

#include <absl/crc/crc32c.h>
#include <fcntl.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "proto/tensorboard.pb.h"

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename Integer>
std::string RawBytes(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Number>
Number FromRawBytes(std::string_view bytes) {
  Number value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string WithChecksum(const std::string& bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + RawBytes<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

// TFRecord's framing: the length and then the message, each followed by its masked checksum.
std::string Framed(const tensorboard::Event& event) {
  const std::string message = event.SerializeAsString();
  return WithChecksum(RawBytes<uint64_t>(message.size())) + WithChecksum(message);
}

// NaN for anything but one number, such as a picture or a text.
double ValueOf(const tensorboard::Scalar& scalar) {
  const tensorboard::Tensor& tensor = scalar.tensor();
  if (scalar.has_value()) return scalar.value();
  if (tensor.floats_size() == 1) return tensor.floats(0);
  if (tensor.doubles_size() == 1) return tensor.doubles(0);
  if (tensor.type() == 1 && tensor.content().size() == 4)
    return FromRawBytes<float>(tensor.content());
  if (tensor.type() == 2 && tensor.content().size() == 8)
    return FromRawBytes<double>(tensor.content());
  return NAN;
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

TensorBoardReader::TensorBoardReader(const fs::path& path) : file_(path, O_RDONLY) {}

std::optional<TensorBoardReader::Scalars> TensorBoardReader::Next() {
  constexpr size_t kHeader = 12;
  constexpr size_t kChecksum = 4;
  const std::string header = ReadAt(position_, kHeader);
  if (header.size() < kHeader || header != WithChecksum(header.substr(0, 8))) return std::nullopt;
  const auto size = FromRawBytes<uint64_t>(header);
  if (size > file_.Size() || position_ + kHeader + size + kChecksum > file_.Size())
    return std::nullopt;
  const uint64_t start = std::exchange(position_, position_ + kHeader + size + kChecksum) + kHeader;
  if (size > 1 << 20) return Scalars();  // A graph or a picture.
  const std::string record = ReadAt(start, size + kChecksum);
  const std::string message = record.substr(0, size);
  tensorboard::Event event;
  if (record != WithChecksum(message) || !event.ParseFromString(message)) return Scalars();
  Scalars scalars{event.step(), event.wall_time()};
  for (const tensorboard::Scalar& scalar : event.summary().scalars()) {
    if (const double value = ValueOf(scalar); std::isfinite(value))
      scalars.values[scalar.tag()] = value;
  }
  return scalars;
}

std::string TensorBoardReader::ReadAt(uint64_t offset, size_t size) const {
  std::string buffer(size, 0);
  file_.Seek(offset);
  return std::string(file_.Read(buffer));
}

}  // namespace muster
