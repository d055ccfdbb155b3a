#include "worker/trainer/data/cache/data_cache.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <thread>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "worker/trainer/data/cache/documents.h"
#include "worker/trainer/data/cache/encoder.h"
#include "worker/trainer/source_hash.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileForm, description, is_table, header, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReadReport, schema, meaning, form, skipped_rows, first_skipped,
                                   prefixes, source_languages, target_languages, directions, unused,
                                   turn_fields, left_out)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(JobReading, source_language, target_language,
                                                  asks_language, languages, answers, headers,
                                                  expects_no_header, trained_prefix)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(RowUse, needs_targets, documents, reverse,
                                                  both_ways, surveys, reading)

namespace {

// Holds one cached file's records and no more, so memory doesn't grow with the data.
class CacheWriter {
 public:
  CacheWriter(const BlobStore& store, CachedSource& set) : store_(store), set_(set) {}

  void Add(const Dialogue& dialogue, const EncodedExample& example) {
    ExampleRecord& record = records_.emplace_back(example.record);
    record.offset = written_ + buffer_.size();
    record.language = LabelOf(dialogue.language, languages_);
    record.task = LabelOf(dialogue.task, tasks_);
    record.direction = LabelOf(dialogue.direction.Name(), directions_);
    NoteLanguage(dialogue.direction.Name(), set_.report.directions);
    set_.report.prefixes.insert(dialogue.prefix_template);
    NoteLanguage(dialogue.source_language, set_.report.source_languages);
    NoteLanguage(dialogue.target_language, set_.report.target_languages);
    buffer_ += example.body;
    if (buffer_.size() >= size_t{1} << 20) Flush();
    if (records_.size() == size_t{1} << 16 || written_ >= uint64_t{64} << 20) EndFile();
  }

  void EndFile() {
    if (records_.empty()) return;
    buffer_.append(reinterpret_cast<const char*>(records_.data()),
                   std::span(records_).size_bytes());
    Flush();
    set_.files.push_back({std::exchange(blob_, nullptr)->Commit(), std::ssize(records_)});
    records_.clear();
    written_ = 0;
  }

 private:
  void Flush() {
    RequireRoom(store_.folder(), buffer_.size());
    if (!blob_) blob_ = std::make_unique<BlobWriter>(store_);
    blob_->Write(buffer_);
    written_ += buffer_.size();
    buffer_.clear();
  }

  static void NoteLanguage(const std::string& language, std::set<std::string>& known) {
    if (known.size() < 1000 && !language.empty()) known.insert(Printable(language.substr(0, 100)));
  }

  // A column of free text would otherwise make a label of every row.
  uint16_t LabelOf(const std::string& text, std::map<std::string, uint16_t>& known) {
    std::string label = Printable(Trim(text).substr(0, 100));
    if (known.size() >= 1000 && !known.contains(label)) label = "(other)";
    const auto [entry, added] = known.emplace(label, set_.labels.size());
    if (added) set_.labels.push_back(label);
    return entry->second;
  }

  const BlobStore& store_;
  CachedSource& set_;
  std::unique_ptr<BlobWriter> blob_;
  std::string buffer_;
  uint64_t written_ = 0;
  std::vector<ExampleRecord> records_;
  std::map<std::string, uint16_t> languages_, tasks_, directions_;
};

// This thread reads and writes, in order, while others tokenise.
CachedSource Tokenize(const BlobStore& store, const DataSource& source, const ReadingSettings& data,
                      const RowUse& use, const TokenizerOptions& options) {
  struct Row {
    Dialogue dialogue;
    std::vector<EncodedExample> examples;
    std::string error;
  };
  using Work = std::vector<Row>;
  const ExampleEncoder replies(data, options);
  const DocumentEncoder documents(data, options);
  const auto encode = [&](Row& row) {
    if (row.dialogue.is_document) {
      row.examples = documents.Encode(row.dialogue);
      return;
    }
    try {
      row.examples = replies.Encode(row.dialogue);
    } catch (const Error& error) {
      row.error = error.what();
    }
  };
  CachedSource set;
  CacheWriter writer(store, set);
  std::deque<std::future<Work>> running;
  Work batch;
  size_t batch_bytes = 0;
  const auto write_until = [&](size_t left) {
    for (; running.size() > left; running.pop_front()) {
      for (const auto& [dialogue, examples, error] : running.front().get()) {
        if (!error.empty())
          NoteBadRow(data, PlaceIn(source, set.report.form, dialogue.line), error, set.report);
        for (const EncodedExample& example : examples) writer.Add(dialogue, example);
      }
    }
  };
  const auto hand_over = [&] {
    running.push_back(
        std::async(std::launch::async, [&, work = std::exchange(batch, {})]() mutable {
          std::ranges::for_each(work, encode);
          return std::move(work);
        }));
    batch_bytes = 0;
    write_until(options.threads);
  };
  ReadDialogues(source, data, use, set.report, [&](Dialogue dialogue) {
    for (const Utterance& turn : dialogue.turns) batch_bytes += turn.text.size() + 64;
    batch.push_back({std::move(dialogue)});
    if (batch_bytes >= size_t{1} << 18) hand_over();
  });
  hand_over();
  write_until(0);
  writer.EndFile();
  std::erase_if(set.report.turn_fields,
                [&](const std::string& field) { return replies.TemplateReads(field); });
  return set;
}

// Only what shapes a cached file counts, so jobs that differ in their split or filters share it.
std::string KeyOf(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                  const TokenizerOptions& options) {
  return KeyOfReading(source, data, use,
                      {options.tokenizer == nullptr ? "" : options.tokenizer->identity(),
                       options.text.framing, options.text.documents});
}

Json SetToJson(const CachedSource& set) {
  Json files = Json::array();
  for (const CachedSource::File& file : set.files)
    files.push_back({file.blob.sha256(), file.blob.size(), file.examples});
  return {files, set.labels, set.report};
}

bool IsSound(const BlobStore& store, const v1::Blob& blob) {
  store.Touch(blob);
  return store.Verify(blob);
}

std::optional<CachedSource> LoadSet(const BlobStore& store, const std::string& text) {
  const Json json = Json::parse(text);
  CachedSource set{.labels = json.at(1), .report = json.at(2)};
  for (const Json& entry : json.at(0)) {
    CachedSource::File& file = set.files.emplace_back();
    file.blob.set_sha256(entry.at(0).get<std::string>());
    file.blob.set_size(entry.at(1));
    file.examples = entry.at(2);
    if (!IsSound(store, file.blob)) return std::nullopt;
  }
  return set;
}

// A key's file names a blob, so that what is kept is checked as cached files are. `accept` may
// refuse it too. Returns what was accepted or made.
std::string FindOrMake(const BlobStore& store, const std::string& key,
                       const std::function<bool(const std::string&)>& accept,
                       const std::function<std::string()>& make) {
  // Another build may read the same file differently.
  const fs::path pointer =
      store.folder().parent_path() / "shard-keys" / std::format("{}-{}", key, SourceHash());
  std::string text;
  const auto find = [&] {
    v1::Blob blob;
    if (fs::exists(pointer)) blob.set_sha256(Printable(ReadFile(pointer)));
    return IsHex(blob.sha256(), 64) && IsSound(store, blob) &&
           accept(text = ReadFile(store.PathOf(blob)));
  };
  if (find()) return text;
  MakeFolder(pointer.parent_path());
  const File lock(pointer.string() + ".lock", O_RDWR | O_CREAT);
  while (!lock.TryLock()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  if (find()) return text;
  text = make();
  WriteFileAtomically(pointer, store.Add(text).sha256());
  return text;
}

}  // namespace

std::string KeyOfReading(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                         const Json& more) {
  const Json key = {kCacheVersion, source.identity, source.from, source.to, source.one_of_many,
                    use,           data.identity,   more};
  Sha256 hash;
  hash.Update(key.dump(-1, ' ', false, Json::error_handler_t::replace));
  return hash.Finish();
}

CachedSource DataCache::Get(const DataSource& source, const ReadingSettings& data,
                            const RowUse& use, const TokenizerOptions& options) const {
  CachedSource set;
  const auto accept = [&](const std::string& text) {
    const std::optional<CachedSource> loaded = LoadSet(store_, text);
    if (loaded) set = *loaded;
    return loaded.has_value();
  };
  FindOrMake(store_, KeyOf(source, data, use, options), accept, [&] {
    if (options.tokenizer != nullptr)
      spdlog::info("tokenising {}",
                   (source.targets.empty() ? source.file : source.targets[0]).name);
    set = Tokenize(store_, source, data, use, options);
    return PrettyJson(SetToJson(set));
  });
  return set;
}

std::string DataCache::Remember(const std::string& key,
                                const std::function<std::string()>& make) const {
  return FindOrMake(store_, key, [](const std::string&) { return true; }, make);
}

BlobStore UserCacheStore(const fs::path& fallback) {
  try {
    const auto given = GetEnv("MUSTER_DATA_CACHE");
    const BlobStore store(
        (given ? fs::path(*given) : UserFolder("XDG_CACHE_HOME", ".cache") / "muster" / "data") /
        "blobs");
    if (access(store.folder().c_str(), W_OK) != 0) FailSystem("write to", store.folder().string());
    store.RemoveLeftovers(std::chrono::hours(1));
    std::vector<BlobStore::Entry> blobs = store.List();
    std::ranges::sort(blobs, {}, &BlobStore::Entry::age);
    uint64_t bytes = 0;
    for (const BlobStore::Entry& blob : blobs) {
      bytes += blob.size;
      if (bytes > 20'000'000'000 && blob.age > std::chrono::hours(1)) store.Remove(blob.sha256);
    }
    return store;
  } catch (const Error& error) {
    spdlog::info("{}; keeping tokenised data in {}", error.what(), fallback.string());
    return BlobStore(fallback / "blobs");
  }
}

}  // namespace muster
