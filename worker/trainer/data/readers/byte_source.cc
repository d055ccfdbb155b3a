#include "worker/trainer/data/readers/byte_source.h"

#include <fcntl.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <vector>

#include "common/base/error.h"

namespace muster {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 16;

class PlainSource final : public ByteSource {
 public:
  explicit PlainSource(const NamedPath& file) : file_(file.path, O_RDONLY) {}
  std::string_view Next() override { return file_.Read(buffer_); }

 private:
  File file_;
  std::vector<char> buffer_ = std::vector<char>(kChunkBytes);
};

// An archive may be several streams, one after another.
class Decompressor : public ByteSource {
 public:
  explicit Decompressor(const NamedPath& file) : name_(file.name), compressed_(file) {}

  std::string_view Next() final {
    size_t filled = 0;
    while (filled < buffer_.size()) {
      if (input_.empty()) input_ = compressed_.Next();
      const bool ended = input_.empty();
      if (ended && between_streams_) break;
      const size_t made = Step(input_, std::span(buffer_).subspan(filled), between_streams_);
      if (ended && made == 0 && !between_streams_) FailDamaged("it ends early");
      filled += made;
    }
    return {buffer_.data(), filled};
  }

 protected:
  // Takes some of `input`, and returns how much of `output` it filled.
  virtual size_t Step(std::string_view& input, std::span<char> output, bool& between_streams) = 0;

  [[noreturn]] void FailDamaged(std::string_view cause) const {
    FailInvalid("{}: the compressed file is damaged ({}); copy or download it again", name_, cause);
  }

 private:
  std::string name_;
  PlainSource compressed_;
  std::string_view input_;
  std::vector<char> buffer_ = std::vector<char>(kChunkBytes);
  bool between_streams_ = false;
};

class GzipSource final : public Decompressor {
 public:
  explicit GzipSource(const NamedPath& file) : Decompressor(file) {
    Check(inflateInit2(&stream_, 16 + MAX_WBITS) == Z_OK);
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  size_t Step(std::string_view& input, std::span<char> output, bool& between_streams) override {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    between_streams = status == Z_STREAM_END;
    if (status != Z_OK && status != Z_BUF_ERROR && !between_streams)
      FailDamaged(stream_.msg == nullptr ? "not gzip" : stream_.msg);
    if (between_streams) inflateReset(&stream_);
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

  z_stream stream_{};
};

class ZstdSource final : public Decompressor {
 public:
  explicit ZstdSource(const NamedPath& file) : Decompressor(file) {
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);  // For `zstd --long`.
  }

 private:
  size_t Step(std::string_view& input, std::span<char> output, bool& between_streams) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) FailDamaged(ZSTD_getErrorName(status));
    between_streams = status == 0;
    input.remove_prefix(in.pos);
    return out.pos;
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<ByteSource> ByteSource::Open(const NamedPath& file) {
  std::array<char, 4> buffer{};
  const std::string_view magic = File(file.path, O_RDONLY).Read(buffer);
  if (magic.starts_with("\x1f\x8b")) return std::make_unique<GzipSource>(file);
  // pzstd starts with a frame that is to be skipped.
  if (magic == "\x28\xb5\x2f\xfd" || magic == "P*M\x18") return std::make_unique<ZstdSource>(file);
  return std::make_unique<PlainSource>(file);
}

}  // namespace muster
