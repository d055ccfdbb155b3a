#include "common/scores/pieces.h"

#include <sentencepiece_processor.h>

#include <map>
#include <memory>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/contents.h"

namespace muster {

PieceSplitter LoadPieceSplitter(const NamedPath& file) {
  // sacreBLEU keeps its own downloads under these names.
  static const std::map<std::string, std::string> kKnown = {
      {"sacrebleu_tokenizer_spm.model", "flores101"},
      {"flores200sacrebleuspm", "flores200"},
      {"flores200_sacrebleu_tokenizer_spm.model", "flores200"},
      {"spbleu-1k_tokenizer_spm.model", "spBLEU-1K"}};
  const auto model = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!model->LoadFromSerializedProto(ReadFile(file.path, size_t{256} << 20)).ok())
    FailInvalid("{} is not a SentencePiece model; name a file such as spiece.model", file.name);
  const auto known = kKnown.find(fs::path(file.name).filename());
  return {known != kKnown.end() ? known->second : "spm-" + Sha256OfFile(file.path).substr(0, 8),
          [model](std::string_view text) {
            return SpacedWords(Join(model->EncodeAsPieces(WithoutLastBlanks(text)), " "));
          }};
}

}  // namespace muster
