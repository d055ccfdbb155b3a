#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/blobs/blob_store.h"
#include "worker/trainer/data/cache/cached_file.h"
#include "worker/trainer/data/cache/signature.h"

namespace muster {

using ExampleId = int32_t;

// Examples in mapped cached files, numbered in the order added. Views last as long as the store.
class ExampleStore {
 public:
  // Where a run of examples came from.
  struct Origin {
    std::string file;
    std::string corpus;  // Its name as a test set; empty if it needs none.
    double weight = 1;
  };

  void Add(const BlobStore& store, const CachedSource& set, const Origin& origin);
  ExampleId size() const { return size_; }
  // The cached files' hashes, one after another.
  const std::string& hashes() const { return hashes_; }

  const ExampleRecord& Record(ExampleId id) const;
  std::span<const int32_t> Source(ExampleId id) const;
  std::span<const int32_t> Target(ExampleId id) const;
  // What a model is given to write the target. It is the source, or starts with that.
  std::vector<int32_t> Prompt(ExampleId id) const;
  int64_t Tokens(ExampleId id) const { return Record(id).source_tokens + Record(id).target_tokens; }
  const Signature& SignatureOf(ExampleId id) const;
  // Without any turns that were dropped.
  std::string_view SourceText(ExampleId id) const;
  // As the file has it.
  std::string_view TargetText(ExampleId id) const;
  // The record must have kChoices.
  Question QuestionOf(ExampleId id) const;
  // Names that differ only in letter case or Unicode form are all spelled as the first was.
  const std::string& Language(ExampleId id) const;
  const std::string& Task(ExampleId id) const;
  // As LanguagePair names it.
  const std::string& DirectionOf(ExampleId id) const;
  const Origin& OriginOf(ExampleId id) const { return FileOf(id).origin; }
  // An object, which has any "id" of its row, and any other "references".
  Json NotesOn(ExampleId id) const;

  // Visits every example in order, and lets go of each cached file's pages as it leaves it.
  void Scan(const std::function<void(ExampleId, const ExampleRecord&)>& visit) const;
  // Has the system start reading these in the background.
  void Prefetch(std::span<const ExampleId> ids) const;
  // Leaves all pages to the system's cache, so that the process doesn't seem to grow.
  void ReleasePages() const;

 private:
  struct CachedFile {
    ExampleId first = 0;
    std::unique_ptr<MappedFile> file;
    std::span<const ExampleRecord> records;
    std::shared_ptr<const std::vector<std::string>> labels;
    Origin origin;
  };

  const CachedFile& FileOf(ExampleId id) const;
  const char* Body(ExampleId id) const {
    return FileOf(id).file->bytes().data() + Record(id).offset;
  }

  std::vector<CachedFile> files_;
  std::map<std::string, std::string> spellings_;  // By folded form.
  std::string hashes_;
  ExampleId size_ = 0;
};

}  // namespace muster
