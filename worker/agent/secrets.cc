#include "worker/agent/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "common/base/text.h"

namespace muster {
namespace {

constexpr std::string_view kHidden = "[hidden]";

std::vector<std::string> SecretValues() {
  std::vector<std::string> values;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string name = Lower(variable.substr(0, variable.find('=')));
    const std::string_view value =
        Trim(variable.substr(std::min(name.size() + 1, variable.size())));
    const bool secret = name.ends_with("token") || name.ends_with("_key") ||
                        name.find("secret") != name.npos || name.find("password") != name.npos;
    // A short one, such as "1", would blot out half the log.
    if (secret && value.size() >= 8) values.emplace_back(value);
  }
  return values;
}

}  // namespace

std::string WithoutSecrets(std::string text) {
  static const std::vector<std::string> kValues = SecretValues();
  for (const std::string& value : kValues) {
    for (size_t at = 0; (at = text.find(value, at)) != text.npos; at += kHidden.size())
      text.replace(at, value.size(), kHidden);
  }
  for (size_t at = 0; (at = text.find("hf_", at)) != text.npos; ++at) {
    size_t end = at + 3;
    while (end < text.size() && std::isalnum(static_cast<unsigned char>(text[end])) != 0) ++end;
    if (end - at >= 33) text.replace(at, end - at, kHidden);
  }
  return text;
}

}  // namespace muster
