#include "common/job/yaml_documents.h"

#include <yaml-cpp/eventhandler.h>

#include <optional>
#include <sstream>

namespace muster {
namespace {

// Follows a parse that builds nothing, and stops it where building would take without limit.
class YamlRehearsal final : public YAML::EventHandler {
 public:
  // yaml-cpp leaves a token that can't start a value unread, and finds an empty document before it
  // again and again.
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (last_start_ == mark.pos) {
      throw RefusedYaml(mark,
                        "a stray comma or other mark is outside any list or mapping; remove it");
    }
    last_start_ = mark.pos;
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    CountTag(mark, tag);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    CountTag(mark, tag);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    CountTag(mark, tag);
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}

 private:
  // Each node gets its own copy of the prefix that a %TAG line names.
  void CountTag(const YAML::Mark& mark, const std::string& tag) {
    tag_bytes_ += tag.size();
    if (tag_bytes_ > size_t{16} << 20)
      throw RefusedYaml(mark, "its tags come to more than the limit of 16 MiB; remove them");
  }

  std::optional<int> last_start_;
  size_t tag_bytes_ = 0;
};

void RehearseYaml(const std::string& text, size_t documents) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  YamlRehearsal rehearsal;
  while (documents > 0 && parser.HandleNextDocument(rehearsal)) --documents;
}

}  // namespace

std::vector<YAML::Node> LoadYamlDocuments(const std::string& text) {
  RehearseYaml(text, SIZE_MAX);
  return YAML::LoadAll(text);
}

YAML::Node LoadFirstYamlDocument(const std::string& text) {
  RehearseYaml(text, 1);
  return YAML::Load(text);
}

}  // namespace muster
