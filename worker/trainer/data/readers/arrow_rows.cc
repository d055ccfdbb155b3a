// Parquet and Arrow files, as rows.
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

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "worker/trainer/data/readers/arrow_module.h"

namespace muster {
namespace {

using Value = nlohmann::ordered_json;

void Require(const arrow::Status& status) {
  if (!status.ok())
    FailInvalid("not a sound Parquet or Arrow file ({}); download it again",
                status.message().substr(0, 200));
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
    if (depth > limits_.depth) FailTooDeep();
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
        return Extension(static_cast<const arrow::ExtensionArray&>(array), i, depth);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        if (coded.GetValueIndex(i) < 0 || coded.GetValueIndex(i) >= coded.dictionary()->length())
          Require(arrow::Status::Invalid("a value is not in its dictionary"));
        return Convert(*coded.dictionary(), coded.GetValueIndex(i), depth);
      }
      default:
        return Other(array, i);
    }
  }

 private:
  [[noreturn]] static void FailTooDeep() {
    FailInvalid("nested more than 64 levels deep; flatten it");
  }

  // Text that isn't the JSON that its type promises stays text.
  Value Extension(const arrow::ExtensionArray& array, int64_t i, int depth) {
    Value stored = Convert(*array.storage(), i, depth);
    if (!limits_.parses_json || !stored.is_string() ||
        array.extension_type()->extension_name() != "arrow.json")
      return stored;
    const auto within_limit = [&](int inner, Value::parse_event_t, const Value&) {
      if (depth + inner > limits_.depth) FailTooDeep();
      return true;
    };
    const Value parsed = Value::parse(stored.get_ref<const std::string&>(), within_limit,
                                      /*allow_exceptions=*/false);
    return parsed.is_discarded() ? stored : parsed;
  }

  void Spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > limits_.row_bytes)
      FailInvalid("the row is larger than the limit of 16 MiB; split it, or remove it");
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
  batches.set_arrow_extensions_enabled(true);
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
  // Parquet's reader builds sound arrays, but these files bring their own.
  const BatchVisitor checked = [&](const arrow::RecordBatch& batch) {
    Require(batch.ValidateFull());
    visit(batch);
  };
  if (magic == "ARRO") {
    const auto reader = Unwrap(arrow::ipc::RecordBatchFileReader::Open(file));
    for (int i = 0; i < reader->num_record_batches(); ++i)
      checked(*Unwrap(reader->ReadRecordBatch(i)));
  } else if (magic == "\xff\xff\xff\xff") {
    VisitAll(*Unwrap(arrow::ipc::RecordBatchStreamReader::Open(file)), checked);
  } else if (magic.starts_with("\x1f\x8b") || magic == "\x28\xb5\x2f\xfd") {
    FailInvalid("a Parquet or Arrow file can't be read through gzip or zstd; decompress it");
  } else {
    VisitParquet(file, visit);
  }
}

}  // namespace

void MusterReadArrow(const char* path, ArrowLimits limits, const std::function<void(Value)>& take) {
  try {
    VisitBatches(path, [&](const arrow::RecordBatch& batch) {
      Require(batch.Validate());
      const auto rows = Unwrap(batch.ToStructArray());
      for (int64_t i = 0; i < rows->length(); ++i) take(RowConverter(limits).Convert(*rows, i, 1));
    });
  } catch (const parquet::ParquetException& exception) {
    FailInvalid("not a sound Parquet file ({}); download it again", exception.what());
  }
}

}  // namespace muster
