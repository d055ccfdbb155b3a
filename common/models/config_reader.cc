#include "common/models/config_reader.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

template <typename T>
T ReadKey(const ConfigReader& config, const char* key, const T& fallback) {
  try {
    return config.Has(key) ? config.json()[key].get<T>() : fallback;
  } catch (const Json::exception&) {
    FailInvalid("{}: {} can't be {}; correct it", config.file(), key,
                Quoted(config.json()[key].dump()));
  }
}

}  // namespace

bool ConfigReader::Flag(const char* key, bool fallback) const {
  return ReadKey(*this, key, fallback);
}

std::string ConfigReader::Text(const char* key, const std::string& fallback) const {
  return ReadKey(*this, key, fallback);
}

double ConfigReader::Number(const char* key, double fallback, double min, double max) const {
  const double value = ReadKey(*this, key, fallback);
  if (value < min || value > max)
    FailInvalid("{}: {} is {}; it must be from {} to {}", file_, key, value, min, max);
  return value;
}

int64_t ConfigReader::Size(const char* key, int64_t fallback, int64_t min, int64_t max) const {
  return static_cast<int64_t>(Number(key, static_cast<double>(fallback), static_cast<double>(min),
                                     static_cast<double>(max)));
}

}  // namespace muster
