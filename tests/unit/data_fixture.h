#pragma once

#include <string>
#include <vector>

#include "common/job/job_file.h"
#include "tests/unit/testing.h"
#include "worker/trainer/data/dataset.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

using Pairs = std::vector<std::pair<std::string, std::string>>;
using Overrides = std::vector<std::string>;

class Data : public testing::Test {
 protected:
  // A token is a space or a lower-case letter.
  static PieceVocabulary Letters() {
    PieceVocabulary vocabulary{.pieces = {{"<unk>"}, {"</s>"}, {"▁"}},
                               .unknown_id = 0,
                               .end_id = 1,
                               .identity = "letters"};
    for (char letter = 'a'; letter <= 'z'; ++letter) vocabulary.pieces.push_back({{letter}});
    return vocabulary;
  }

  Dataset Load(const std::string& name, std::string_view bytes, const Overrides& overrides = {},
               int threads = 1) {
    settings =
        ParseJob("{model: {from: m}, data: {train: t, validation: 0}}", "job", overrides).settings;
    return LoadDataset(settings.data, {.train = {{name, scratch.Write(name, bytes)}}}, cache,
                       {&tokenizer, threads, text_spec});
  }

  Pairs Read(const std::string& name, std::string_view bytes, const Overrides& overrides = {}) {
    const Dataset dataset = Load(name, bytes, overrides);
    Pairs pairs;
    for (const ExampleId id : dataset.parts.train)
      pairs.emplace_back(dataset.examples.SourceText(id), dataset.examples.TargetText(id));
    return pairs;
  }

  Scratch scratch;
  DataCache cache{BlobStore(scratch / "blobs")};
  Tokenizer tokenizer{Letters()};
  TextSpec text_spec;
  JobSettings settings;
};

}  // namespace muster
