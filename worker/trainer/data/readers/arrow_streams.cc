// Compressed files, and the records of a table.
#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/util/compression.h>
#include <lzma.h>
#include <zstd.h>

#include <array>

#include "common/base/error.h"
#include "worker/trainer/data/readers/arrow_module.h"

namespace muster {
namespace {

[[noreturn]] void FailToDecompress(std::string_view cause) {
  FailInvalid("the compressed file is damaged ({}); copy or download it again",
              cause.substr(0, 200));
}

template <typename Value>
Value Undamaged(arrow::Result<Value> result) {
  if (!result.ok()) FailToDecompress(result.status().message());
  return std::move(result).ValueUnsafe();
}

// Arrow has no codec for xz.
class XzReader {
 public:
  explicit XzReader(std::shared_ptr<arrow::io::InputStream> file) : file_(std::move(file)) {
    if (lzma_stream_decoder(&stream_, uint64_t{2} << 30, LZMA_CONCATENATED) != LZMA_OK)
      throw std::bad_alloc();
  }
  XzReader(const XzReader&) = delete;
  ~XzReader() { lzma_end(&stream_); }

  size_t Read(std::span<char> buffer) {
    stream_.next_out = reinterpret_cast<uint8_t*>(buffer.data());
    stream_.avail_out = buffer.size();
    while (stream_.avail_out > 0 && status_ == LZMA_OK) {
      if (stream_.avail_in == 0) {
        stream_.next_in = input_.data();
        stream_.avail_in = Undamaged(file_->Read(std::ssize(input_), input_.data()));
      }
      status_ = lzma_code(&stream_, stream_.avail_in == 0 ? LZMA_FINISH : LZMA_RUN);
    }
    if (status_ != LZMA_OK && status_ != LZMA_STREAM_END)
      FailToDecompress(status_ == LZMA_BUF_ERROR ? "it ends early" : "xz can't decode it");
    return buffer.size() - stream_.avail_out;
  }

 private:
  std::shared_ptr<arrow::io::InputStream> file_;
  std::array<uint8_t, 1 << 16> input_{};
  lzma_stream stream_{};
  lzma_ret status_ = LZMA_OK;
};

std::shared_ptr<arrow::util::Codec> CodecFor(Compression compression) {
  using arrow::util::Codec;
  if (compression != Compression::kZstd) {
    return Undamaged(Codec::Create(compression == Compression::kGzip ? arrow::Compression::GZIP
                                   : compression == Compression::kBzip2
                                       ? arrow::Compression::BZ2
                                       : arrow::Compression::LZ4_FRAME));
  }
  arrow::util::ZstdCodecOptions options;
  options.decompression_context_params = {{ZSTD_d_windowLogMax, 31}};  // For `zstd --long`.
  return Undamaged(Codec::Create(arrow::Compression::ZSTD, options));
}

}  // namespace

void MusterDecompress(const char* path, Compression compression, ByteReader& reader) {
  const auto file = Undamaged(arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()));
  if (compression == Compression::kXz) {
    reader = std::bind_front(&XzReader::Read, std::make_shared<XzReader>(file));
    return;
  }
  const auto codec = CodecFor(compression);
  reader = [codec, stream = Undamaged(arrow::io::CompressedInputStream::Make(
                       codec.get(), file, arrow::system_memory_pool()))](std::span<char> buffer) {
    return static_cast<size_t>(Undamaged(stream->Read(std::ssize(buffer), buffer.data())));
  };
}

// A parser for each record lets rows differ in width, and gives each its line.
size_t MusterSplitRecord(std::string_view text, char delimiter, bool quoting,
                         std::vector<CsvCell>& cells) {
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter;
  options.quoting = quoting;
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, /*num_cols=*/-1,
                                 /*first_row=*/-1, /*max_num_rows=*/1);
  uint32_t size = 0;
  cells.clear();
  // It takes a record that isn't whole for an error.
  if (!parser.Parse(text, &size).ok() || parser.num_rows() == 0) return 0;
  const arrow::Status status =
      parser.VisitLastRow([&](const uint8_t* data, uint32_t bytes, bool quoted) {
        cells.push_back({std::string(reinterpret_cast<const char*>(data), bytes), quoted});
        return arrow::Status::OK();
      });
  return status.ok() ? size : 0;
}

}  // namespace muster
