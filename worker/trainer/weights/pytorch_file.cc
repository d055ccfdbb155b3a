#include "worker/trainer/weights/pytorch_file.h"

#include <zip.h>

#include <algorithm>
#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/zip_reader.h"
#include "worker/trainer/weights/pickle.h"

namespace muster {
namespace {

using Kind = Pickle::Kind;

constexpr uint64_t kMaxExpansion = 16;

struct TensorRecord {
  std::string storage;
  StoredTensor layout;
};
using Records = std::map<std::string, TensorRecord>;

struct Storage {
  std::string_view bytes;
  std::shared_ptr<std::string> unpacked;  // Has the bytes, unless they are in the mapped file.
};

std::vector<int64_t> Integers(const Pickle& pickle, const Pickle::Value& tuple) {
  if (tuple.items.size() > 16) FailInvalid("a tensor has more than 16 dimensions");
  std::vector<int64_t> numbers(tuple.items.size());
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = pickle.Item(tuple, i, Kind::kInteger).integer;
  return numbers;
}

// A tensor is _rebuild_tensor_v2(storage, offset, shape, strides, ...), perhaps inside
// _rebuild_parameter. Its storage's id is ("storage", type, key, device, size).
TensorRecord DescribeTensor(const Pickle& pickle, const Pickle::Value& call) {
  const Pickle::Value* arguments = &pickle.Item(call, 1, Kind::kSequence);
  if (pickle.Item(call, 0, Kind::kGlobal).text.starts_with("torch._utils._rebuild_parameter")) {
    arguments = &pickle.Item(pickle.Item(*arguments, 0, Kind::kCall), 1, Kind::kSequence);
  }
  const auto& id = pickle.Item(pickle.Item(*arguments, 0, Kind::kPersistent), 0, Kind::kSequence);
  const std::string& type = pickle.Item(id, 1, Kind::kGlobal).text;
  if (id.items.size() > 5 && pickle.at(id.items[5]).kind != Kind::kOther) {
    FailInvalid("it has views of storages, which only PyTorch before 0.4 wrote");
  }
  return {pickle.Item(id, 2, Kind::kString).text.substr(0, 200),
          {ScalarTypeNamed(type.substr(type.rfind('.') + 1)),
           Integers(pickle, pickle.Item(*arguments, 2, Kind::kSequence)),
           Integers(pickle, pickle.Item(*arguments, 3, Kind::kSequence)),
           pickle.Item(*arguments, 1, Kind::kInteger).integer}};
}

Records DescribeStateDict(std::string_view& bytes) {
  const Pickle pickle(bytes);
  for (const std::string& name : pickle.Globals()) {
    const bool expected = name == "collections.OrderedDict" ||
                          name.starts_with("torch._utils._rebuild_") ||
                          (name.starts_with("torch.") && name.ends_with("Storage"));
    if (!expected)
      FailInvalid("it asks to run {}, so it is not a plain state dict; nothing was run",
                  Quoted(name));
  }
  const std::vector<size_t>& entries = pickle.root().entries;
  Records records;
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    const Pickle::Value& value = pickle.at(entries[i + 1]);
    if (value.kind == Kind::kCall && value.entries.empty()) {
      records[pickle.at(entries[i]).text.substr(0, 500)] = DescribeTensor(pickle, value);
    }
  }
  if (records.empty()) FailInvalid("it holds no tensors at its top level");
  return records;
}

TensorMap Assemble(const Records& records, const std::map<std::string, Storage>& storages,
                   const std::shared_ptr<const MappedFile>& file) {
  TensorMap tensors;
  std::map<std::pair<std::string, at::ScalarType>, at::Tensor> copies;
  for (const auto& [name, record] : records) {
    const auto found = storages.find(record.storage);
    if (found == storages.end()) FailInvalid("the data of {} is missing", Quoted(name));
    const auto& [bytes, unpacked] = found->second;
    at::Tensor& view = tensors[name] = ViewStoredTensor(record.layout, bytes, file);
    if (!unpacked || view.numel() == 0) continue;
    // Unpacked bytes don't outlast this call. All the views of a storage share one copy of them.
    at::Tensor& copy = copies[{record.storage, record.layout.type}];
    if (!copy.defined()) {
      copy = ViewStoredTensor({record.layout.type, {std::ssize(bytes) / view.element_size()}},
                              bytes, nullptr);
    }
    view = copy.as_strided(view.sizes(), view.strides(), view.storage_offset());
  }
  return tensors;
}

// Five pickles (magic number, version, system, state dict, storage keys), then each storage as its
// element count and its bytes.
TensorMap ReadLegacy(const std::shared_ptr<MappedFile>& file) {
  std::string_view bytes = file->bytes();
  for (int skipped = 0; skipped < 3; ++skipped) static_cast<void>(Pickle(bytes));
  const Records records = DescribeStateDict(bytes);
  std::map<std::string, size_t> element_sizes;
  for (const auto& [name, record] : records)
    element_sizes[record.storage] = at::elementSize(record.layout.type);
  const Pickle keys(bytes);
  std::map<std::string, Storage> storages;
  for (size_t i = 0; i < keys.root().items.size(); ++i) {
    const std::string& key = keys.Item(keys.root(), i, Kind::kString).text;
    const size_t element = element_sizes[key];
    if (element == 0) FailInvalid("it has tensors below its top level");
    uint64_t count = 0;
    if (bytes.size() < sizeof count) FailInvalid("it is cut short");
    std::memcpy(&count, bytes.data(), sizeof count);
    bytes.remove_prefix(sizeof count);
    if (count > bytes.size() / element) FailInvalid("it is cut short");
    storages[key] = {bytes.substr(0, count * element)};
    bytes.remove_prefix(count * element);
  }
  return Assemble(records, storages, file);
}

// One folder, of any name, with data.pkl and a file in data/ for each storage.
class Archive {
 public:
  Archive(const fs::path& path, std::shared_ptr<const MappedFile> file)
      : zip_(path), file_(std::move(file)) {
    const char* first =
        zip_.get() != nullptr ? zip_get_name(zip_.get(), 0, ZIP_FL_ENC_RAW) : nullptr;
    if (first == nullptr) FailInvalid("its zip archive is damaged or cut short");
    folder_ = std::string(first).substr(0, std::string_view(first).find('/') + 1);
    // libzip would read through all the names to find each raw one.
    for (int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
      const char* name = zip_get_name(zip_.get(), index, ZIP_FL_ENC_RAW);
      if (name != nullptr) indices_.emplace(name, index);
    }
    LocateEntries();
  }

  bool Has(const std::string& name) const { return indices_.contains(folder_ + name); }

  Storage Read(const std::string& name) {
    zip_stat_t entry{};
    if (!Has(name) ||
        zip_stat_index(zip_.get(), indices_.at(folder_ + name), ZIP_FL_ENC_RAW, &entry) != 0)
      FailInvalid("its zip archive has no usable {}", Quoted(name));
    // PyTorch doesn't compress, so entries far larger than the file are not its work.
    if (entry.size > kMaxExpansion * file_->bytes().size() - bytes_read_) {
      FailInvalid("its zip archive unpacks to more than the limit of {} times its size",
                  kMaxExpansion);
    }
    bytes_read_ += entry.size;
    const ZipReader::Entry file = zip_.Open(entry.index);
    // One that is in the file as it is gets read only for its CRC, which PyTorch may leave at zero.
    const bool mapped = entry.index < in_file_.size();
    const auto bytes = std::make_shared<std::string>(
        mapped ? std::min<size_t>(entry.size, 1 << 20) : entry.size, '\0');
    bool sound = file != nullptr;
    for (size_t left = entry.size; sound && left > 0; left -= std::min(left, bytes->size())) {
      const auto size = static_cast<int64_t>(std::min(left, bytes->size()));
      sound = zip_.Read(file, bytes->data(), size) == size;
    }
    // Reading past the end is what checks it.
    if (char extra = 0; !sound || (entry.crc != 0 && zip_.Read(file, &extra, 1) != 0))
      FailInvalid("{} in its zip archive is damaged", Quoted(name));
    return mapped ? Storage{in_file_[entry.index]} : Storage{*bytes, bytes};
  }

 private:
  // libzip doesn't say where an entry's bytes are. PyTorch writes them in order and uncompressed,
  // each after a header of 30 bytes, its name and some padding, and before up to 24 bytes more.
  void LocateEntries() {
    std::string_view left = file_->bytes();
    for (zip_stat_t entry{};
         zip_stat_index(zip_.get(), in_file_.size(), ZIP_FL_ENC_RAW, &entry) == 0;) {
      left.remove_prefix(std::min(left.substr(0, 28).rfind("PK\3\4"), left.size()));
      if (left.size() < 30 || entry.comp_method != ZIP_CM_STORE) break;
      std::array<uint16_t, 2> lengths{};
      std::memcpy(lengths.data(), left.data() + 26, sizeof lengths);
      const size_t start = size_t{30} + lengths[0] + lengths[1];
      if (start > left.size() || entry.size > left.size() - start ||
          left.substr(30, lengths[0]) != entry.name)
        break;
      in_file_.push_back(left.substr(start, entry.size));
      left.remove_prefix(start + entry.size);
    }
    file_->ReleasePages();
  }

  ZipReader zip_;
  std::shared_ptr<const MappedFile> file_;
  std::vector<std::string_view> in_file_;  // The first entries, as far as they could be located.
  std::map<std::string, uint64_t> indices_;
  std::string folder_;
  uint64_t bytes_read_ = 0;
};

TensorMap ReadZip(const fs::path& path, const std::shared_ptr<const MappedFile>& file) {
  Archive archive(path, file);
  if (archive.Has("byteorder") && archive.Read("byteorder").bytes != "little") {
    FailInvalid("it was written on a big-endian machine");
  }
  Storage pickle = archive.Read("data.pkl");
  const Records records = DescribeStateDict(pickle.bytes);
  std::map<std::string, Storage> storages;
  for (const auto& [name, record] : records) {
    if (!storages.contains(record.storage))
      storages[record.storage] = archive.Read("data/" + record.storage);
  }
  return Assemble(records, storages, file);
}

}  // namespace

TensorMap ReadPytorchFile(const fs::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  return file->bytes().starts_with("PK\3\4") ? ReadZip(path, file) : ReadLegacy(file);
}

}  // namespace muster
