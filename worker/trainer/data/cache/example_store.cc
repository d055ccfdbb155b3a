#include "worker/trainer/data/cache/example_store.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/unicode.h"

namespace muster {

void ExampleStore::Add(const BlobStore& store, const CachedSource& set, const Origin& origin) {
  const auto labels = std::make_shared<std::vector<std::string>>();
  for (const std::string& label : set.labels)
    labels->push_back(
        spellings_.try_emplace(Normalized(label, UnicodeForm::kFolded), label).first->second);
  for (const CachedSource::File& stored : set.files) {
    if (size_ + stored.examples > INT32_MAX)
      FailInvalid("the data has more than 2^31 examples; use a part of it");
    auto file = std::make_unique<MappedFile>(store.PathOf(stored.blob));
    const auto* end =
        reinterpret_cast<const ExampleRecord*>(file->bytes().data() + file->bytes().size());
    files_.push_back({size_, std::move(file), {end - stored.examples, end}, labels, origin});
    hashes_ += stored.blob.sha256();
    size_ += static_cast<ExampleId>(stored.examples);
  }
}

const ExampleStore::CachedFile& ExampleStore::FileOf(ExampleId id) const {
  return *(std::ranges::upper_bound(files_, id, {}, &CachedFile::first) - 1);
}

const ExampleRecord& ExampleStore::Record(ExampleId id) const {
  const CachedFile& cached = FileOf(id);
  return cached.records[id - cached.first];
}

std::span<const int32_t> ExampleStore::Source(ExampleId id) const {
  return {reinterpret_cast<const int32_t*>(Body(id)), Record(id).source_tokens};
}

std::span<const int32_t> ExampleStore::Target(ExampleId id) const {
  return {Source(id).data() + Source(id).size(), Record(id).target_tokens};
}

std::vector<int32_t> ExampleStore::Prompt(ExampleId id) const {
  std::vector<int32_t> tokens(Source(id).begin(), Source(id).end());
  if (!Record(id).Is(ExampleRecord::kLongerPrompt)) return tokens;
  for (const Json notes = NotesOn(id); const Json& token : notes.at("prompt"))
    tokens.push_back(token);
  return tokens;
}

const Signature& ExampleStore::SignatureOf(ExampleId id) const {
  Check(Record(id).Is(ExampleRecord::kSigned));
  return *reinterpret_cast<const Signature*>(Body(id) + Tokens(id) * sizeof(int32_t));
}

std::string_view ExampleStore::SourceText(ExampleId id) const {
  const size_t signature = Record(id).Is(ExampleRecord::kSigned) ? sizeof(Signature) : 0;
  return {Body(id) + Tokens(id) * sizeof(int32_t) + signature, Record(id).source_bytes};
}

std::string_view ExampleStore::TargetText(ExampleId id) const {
  const std::string_view source = SourceText(id);
  return {source.end(), source.end() + Record(id).target_bytes};
}

Question ExampleStore::QuestionOf(ExampleId id) const {
  Check(Record(id).Is(ExampleRecord::kChoices));
  const Json json = NotesOn(id).at("choices");
  return {json.at(0), json.at(1), json.at(2)};
}

const std::string& ExampleStore::Language(ExampleId id) const {
  return FileOf(id).labels->at(Record(id).language);
}
const std::string& ExampleStore::Task(ExampleId id) const {
  return FileOf(id).labels->at(Record(id).task);
}

const std::string& ExampleStore::DirectionOf(ExampleId id) const {
  return FileOf(id).labels->at(Record(id).direction);
}

Json ExampleStore::NotesOn(ExampleId id) const {
  if (!Record(id).Is(ExampleRecord::kNotes)) return Json::object();
  return Json::parse(TargetText(id).data() + TargetText(id).size());
}

void ExampleStore::Scan(const std::function<void(ExampleId, const ExampleRecord&)>& visit) const {
  for (const CachedFile& cached : files_) {
    ExampleId id = cached.first;
    for (const ExampleRecord& record : cached.records) visit(id++, record);
    cached.file->ReleasePages();
  }
}

void ExampleStore::Prefetch(std::span<const ExampleId> ids) const {
  for (const ExampleId id : ids)
    FileOf(id).file->Prefetch(Record(id).offset, Tokens(id) * sizeof(int32_t));
}

void ExampleStore::ReleasePages() const {
  for (const CachedFile& cached : files_) cached.file->ReleasePages();
}

}  // namespace muster
