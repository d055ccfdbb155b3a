#include "common/models/modules.h"

#include <set>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

std::vector<MatrixSpec> MatricesOf(const TransformerSpec& spec) {
  std::vector<MatrixSpec> all;
  for (const SublayerSpec& sublayer : SublayersOf(spec)) {
    std::vector<MatrixSpec> own;
    if (sublayer.attention != nullptr) own = sublayer.attention->Matrices(spec.width, false);
    if (sublayer.feed_forward != nullptr) own = sublayer.feed_forward->Matrices(spec.width);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

void RequireModules(const TransformerSpec& model, const std::vector<std::string>& names) {
  std::set<std::string> known;
  for (const auto& matrix : MatricesOf(model)) known.insert(ModuleOf(matrix.weight.name));
  for (const std::string& name : names) {
    if (known.contains(name)) continue;
    FailInvalid(
        "model.lora.modules has {}, and this model doesn't; it has {}, and with no such key all "
        "are adapted",
        Quoted(name), Join(std::vector(known.begin(), known.end())));
  }
}

}  // namespace muster
