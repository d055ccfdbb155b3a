// yaml-cpp's loaders, for text that may be anything.
#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <vector>

namespace muster {

// As YAML::LoadAll and YAML::Load, but in memory that is proportional to the text. Both throw
// YAML::Exception.
std::vector<YAML::Node> LoadYamlDocuments(const std::string& text);
YAML::Node LoadFirstYamlDocument(const std::string& text);

// What they throw for text that is refused for a cause of its own, with the way out in `msg`.
class RefusedYaml : public YAML::Exception {
 public:
  using YAML::Exception::Exception;
};

}  // namespace muster
