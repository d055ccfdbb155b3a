#include "common/job/schema.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/job/corpus.h"
#include "common/job/job_key.h"

namespace muster {
namespace {

Json SchemaOfValue(const JobKey& setting, const Json& sample) {
  if (sample.is_boolean()) return {{"type", "boolean"}};
  if (sample.is_number()) {
    // Such as 10k, or 3e-4, which is text to a reader of YAML 1.1.
    return {{"type", {sample.is_number_float() ? "number" : "integer", "string"}},
            {"pattern", "^[-+]?[.0-9][-+._0-9eE]* ?[A-Za-z]?$"},
            {"minimum", setting.min},
            {"maximum", setting.max}};
  }
  if (!setting.choices.empty()) {
    Json choices = setting.choices;
    if (std::ranges::count(setting.choices, "true") > 0)
      choices.insert(choices.end(), {true, false});
    return {{"enum", choices}};
  }
  Json text = {{"type", {"string", "number"}}};
  if (setting.mapping || setting.variables)
    return {{"type", {"object", "string"}},
            {"additionalProperties", {{"type", {"string", "number", "boolean"}}}}};
  if (setting.words)
    return {{"type", {"string", "array"}}, {"items", {{"type", {"string", "number", "boolean"}}}}};
  if (!setting.list) return text;
  Json items = Json::array({text});
  if (setting.corpora) {
    Json keys = SchemasOfCorpusKeys();
    for (const JobKey* key : KeysOfACorpus())
      keys[key->key.substr(key->key.find('.') + 1)] = SchemaOfValue(*key, "");
    items.push_back({{"type", "object"},
                     {"properties", keys},
                     {"anyOf", Json::array({{{"required", Json::array({"path"})}},
                                            {{"required", Json::array({"source", "target"})}}})},
                     {"additionalProperties", false}});
  }
  const Json list = {{"type", "array"}, {"items", {{"anyOf", items}}}};
  items.push_back(list);
  return {{"anyOf", items}};
}

Json SchemaOfKey(const JobKey& setting) {
  v1::JobSpec spec;
  if (!setting.default_value.empty()) setting.Set(spec, setting.default_value);
  Json schema = SchemaOfValue(setting, setting.Get(spec, /*even_if_unset=*/true));
  schema["description"] = setting.help;
  if (!setting.default_value.empty()) schema["default"] = setting.Get(spec);
  return schema;
}

}  // namespace

Json JobFileSchema() {
  Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                 {"title", "A Muster job file"}};
  for (const JobKey& setting : JobKeys()) {
    Json* node = &schema;
    for (const std::string& name : Split(setting.key, ".")) {
      (*node)["type"] = {"object", "null"};
      (*node)["additionalProperties"] = false;
      (*node)["patternProperties"]["[.]"] = true;  // train.epochs: 3 is a short way to nest.
      node = &(*node)["properties"][name];
    }
    *node = SchemaOfKey(setting);
  }
  Json& ranks = schema["properties"]["resources"]["properties"]["ranks"];
  ranks = {{"anyOf", Json::array({SchemaOfKey(*FindJobKey("resources.ranks.min")), ranks})}};
  Json& setup = schema["properties"]["setup"];
  setup = {{"anyOf", Json::array({SchemaOfKey(*FindJobKey("setup.run")), setup})}};
  Json& parallel = schema["properties"]["parallel"];
  parallel = {{"anyOf", Json::array({{{"const", "auto"}}, parallel})}};
  return schema;
}

}  // namespace muster
