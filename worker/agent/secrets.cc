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

SecretFilter::SecretFilter(const v1::Launch& launch) : values_(SecretValues()) {
  for (const auto& [name, value] : launch.secrets()) {
    // Output is filtered a line at a time, and a private key has many.
    const std::vector<std::string> lines = Split(value, "\n");
    std::ranges::copy_if(lines, std::back_inserter(values_), [&](const std::string& line) {
      return lines.size() == 1 || line.size() >= 4;
    });
  }
  std::ranges::sort(values_, std::greater(), &std::string::size);
}

size_t SecretFilter::longest() const {
  constexpr size_t kHubToken = 64;
  return std::max(values_.empty() ? 0 : values_[0].size(), kHubToken);
}

std::string SecretFilter::operator()(std::string text) const {
  for (const std::string& value : values_) {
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
