#include "worker/trainer/data/readers/arrow_module.h"

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type_traits.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/properties.h>

#include "common/base/json_object.h"

namespace muster {
namespace {

using Value = nlohmann::ordered_json;

struct Refusal {
  std::string cause;
};

void Require(const arrow::Status& status) {
  if (!status.ok())
    throw Refusal{"not a sound Parquet or Arrow file (" + status.message().substr(0, 200) +
                  "); download it again"};
}

template <typename T>
T Unwrap(arrow::Result<T> result) {
  Require(result.status());
  return std::move(result).ValueUnsafe();
}

class RowConverter {
 public:
  explicit RowConverter(ArrowLimits limits) : limits_(limits) {}

  Value Convert(const arrow::Array& array, int64_t i, int depth) {
    if (depth > limits_.depth) throw Refusal{"nested more than 64 levels deep; flatten it"};
    Spend(1);
    if (array.IsNull(i)) return nullptr;
    switch (array.type_id()) {
      case arrow::Type::STRING:
        return Text<arrow::StringArray>(array, i);
      case arrow::Type::LARGE_STRING:
        return Text<arrow::LargeStringArray>(array, i);
      case arrow::Type::STRING_VIEW:
        return Text<arrow::StringViewArray>(array, i);
      case arrow::Type::BINARY:
        return TextIfAny<arrow::BinaryArray>(array, i);
      case arrow::Type::LARGE_BINARY:
        return TextIfAny<arrow::LargeBinaryArray>(array, i);
      case arrow::Type::LIST:
        return List<arrow::ListArray>(array, i, depth);
      case arrow::Type::LARGE_LIST:
        return List<arrow::LargeListArray>(array, i, depth);
      case arrow::Type::FIXED_SIZE_LIST:
        return List<arrow::FixedSizeListArray>(array, i, depth);
      case arrow::Type::MAP:
        return Map(List<arrow::MapArray>(array, i, depth));
      case arrow::Type::STRUCT:
        return Struct(static_cast<const arrow::StructArray&>(array), i, depth);
      case arrow::Type::EXTENSION:
        return Convert(*static_cast<const arrow::ExtensionArray&>(array).storage(), i, depth);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return Convert(*coded.dictionary(), coded.GetValueIndex(i), depth);
      }
      default:
        return Other(array, i);
    }
  }

 private:
  void Spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > limits_.row_bytes)
      throw Refusal{"the row is larger than the limit of 16 MiB; split it, or remove it"};
  }

  template <typename Array>
  Value Text(const arrow::Array& array, int64_t i) {
    std::string_view text = static_cast<const Array&>(array).GetView(i);
    Spend(text.size());
    return text;
  }

  // Some writers store text as plain bytes. Images and sound have zeros, and aren't wanted.
  template <typename Array>
  Value TextIfAny(const arrow::Array& array, int64_t i) {
    const std::string_view bytes = static_cast<const Array&>(array).GetView(i);
    return bytes.find('\0') == bytes.npos ? Text<Array>(array, i) : Value();
  }

  template <typename Array>
  Value List(const arrow::Array& array, int64_t i, int depth) {
    const auto& lists = static_cast<const Array&>(array);
    Value items = Value::array();
    for (int64_t item = 0; item < lists.value_length(i); ++item)
      items.push_back(Convert(*lists.values(), lists.value_offset(i) + item, depth + 1));
    return items;
  }

  Value Struct(const arrow::StructArray& array, int64_t i, int depth) {
    JsonMembers fields;
    for (int field = 0; field < array.num_fields(); ++field)
      fields.emplace_back(array.type()->field(field)->name(),
                          Convert(*array.field(field), i, depth + 1));
    return ObjectOf(std::move(fields));
  }

  static Value Map(const Value& entries) {
    JsonMembers fields;
    for (const Value& entry : entries)
      fields.emplace_back(
          entry.front().is_string() ? entry.front().get<std::string>() : entry.front().dump(),
          entry.back());
    return ObjectOf(std::move(fields));
  }

  static Value Other(const arrow::Array& array, int64_t i) {
    if (arrow::is_binary_view_like(array.type_id()) ||
        array.type_id() == arrow::Type::FIXED_SIZE_BINARY)
      return nullptr;
    std::string text = Unwrap(array.GetScalar(i))->ToString();
    if (!arrow::is_numeric(array.type_id()) && array.type_id() != arrow::Type::BOOL) return text;
    Value number = Value::parse(text, nullptr, /*allow_exceptions=*/false);
    return number.is_discarded() ? Value() : number;  // NaN is pandas' word for a missing value.
  }

  ArrowLimits limits_;
  size_t bytes_ = 0;
};

using BatchVisitor = std::function<void(const arrow::RecordBatch&)>;

void VisitAll(arrow::RecordBatchReader& reader, const BatchVisitor& visit) {
  while (const auto batch = Unwrap(reader.Next())) visit(*batch);
}

// Small batches through a buffered stream keep memory flat, however large a row group is.
void VisitParquet(const std::shared_ptr<arrow::io::RandomAccessFile>& file,
                  const BatchVisitor& visit) {
  parquet::ReaderProperties stream(arrow::system_memory_pool());
  stream.enable_buffered_stream();
  stream.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches;
  batches.set_batch_size(256);
  batches.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  Require(builder.Open(file, stream));
  const auto reader =
      Unwrap(builder.memory_pool(arrow::system_memory_pool())->properties(batches)->Build());
  VisitAll(*Unwrap(reader->GetRecordBatchReader()), visit);
}

void VisitBatches(const char* path, const BatchVisitor& visit) {
  const auto file = Unwrap(arrow::io::ReadableFile::Open(path));
  const std::string magic = Unwrap(file->ReadAt(0, 4))->ToString();
  Require(file->Seek(0));
  if (magic == "ARRO") {
    const auto reader = Unwrap(arrow::ipc::RecordBatchFileReader::Open(file));
    for (int i = 0; i < reader->num_record_batches(); ++i)
      visit(*Unwrap(reader->ReadRecordBatch(i)));
  } else if (magic == "\xff\xff\xff\xff") {
    VisitAll(*Unwrap(arrow::ipc::RecordBatchStreamReader::Open(file)), visit);
  } else if (magic.starts_with("\x1f\x8b") || magic == "\x28\xb5\x2f\xfd") {
    throw Refusal{"a Parquet or Arrow file can't be read through gzip or zstd; decompress it"};
  } else {
    VisitParquet(file, visit);
  }
}

}  // namespace

void MusterReadArrow(const char* path, ArrowLimits limits, const std::function<void(Value)>& take,
                     std::string& error) {
  try {
    VisitBatches(path, [&](const arrow::RecordBatch& batch) {
      Require(batch.ValidateFull());
      const auto rows = Unwrap(batch.ToStructArray());
      for (int64_t i = 0; i < rows->length(); ++i) take(RowConverter(limits).Convert(*rows, i, 1));
    });
  } catch (const Refusal& refusal) {
    error = refusal.cause;
  } catch (const parquet::ParquetException& exception) {
    error = std::string("not a sound Parquet file (") + exception.what() + "); download it again";
  }
}

}  // namespace muster
