// A model's config.json, or another file of its settings.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "common/base/json.h"

namespace muster {

// Reads a config's keys. Errors are kInvalid, and name the key. Null counts as absent.
class ConfigReader {
 public:
  explicit ConfigReader(Json json, const char* file = "config.json")
      : json_(std::move(json)), file_(file) {}

  const Json& json() const { return json_; }
  const char* file() const { return file_; }
  bool Has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  bool Flag(const char* key, bool fallback) const;
  std::string Text(const char* key, const std::string& fallback) const;
  double Number(const char* key, double fallback, double min, double max) const;
  int64_t Size(const char* key, int64_t fallback, int64_t min, int64_t max) const;

 private:
  Json json_;
  const char* file_;
};

}  // namespace muster
