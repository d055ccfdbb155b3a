#include "jobctl/sweep.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kMaxSweptJobs = 256;

// Commas inside brackets and braces belong to a value, as in {min: 1, max: 2}.
std::vector<std::string> SweptValues(std::string_view text) {
  std::string marked(text);
  int depth = 0;
  for (char& letter : marked) {
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (letter == ',' && depth <= 0) letter = '\n';
  }
  return Split(marked, "\n");
}

std::string Shortened(const std::string& name) {
  constexpr size_t kLongest = 190;
  size_t end = 0;
  while (end < std::min(name.size(), kLongest)) NextCharacter(name, end);
  return name.substr(0, end);
}

}  // namespace

std::vector<JobFile> ExpandSweeps(const fs::path& file, const std::vector<std::string>& overrides,
                                  const std::vector<std::string>& sweeps) {
  struct Variant {
    std::vector<std::string> overrides;
    std::string suffix;
  };
  std::vector<Variant> variants = {{overrides, ""}};
  for (const std::string& sweep : sweeps) {
    const size_t equals = sweep.find('=');
    const std::vector<std::string> values =
        SweptValues(equals == sweep.npos ? "" : sweep.substr(equals + 1));
    if (values.empty())
      FailInvalid("--sweep {}: write KEY=A,B,C, as in train.learning_rate=1e-4,3e-4",
                  Printable(sweep));
    if (variants.size() * values.size() > kMaxSweptJobs)
      FailInvalid("a sweep is at most {} jobs; split it", kMaxSweptJobs);
    const std::string key(Trim(sweep.substr(0, equals)));
    for (const Variant& earlier : std::exchange(variants, {})) {
      for (const std::string& value : values) {
        Variant& variant = variants.emplace_back(earlier);
        variant.overrides.push_back(std::format("{}={}", key, value));
        variant.suffix += std::format("-{}={}", key.substr(key.rfind('.') + 1), value);
      }
    }
  }
  std::vector<JobFile> jobs;
  for (const Variant& variant : variants) {
    jobs.push_back(LoadJobFile(file, variant.overrides));
    if (sweeps.empty()) break;
    jobs.back().Change([&](v1::JobSpec& spec) {
      spec.set_name(Shortened(spec.name() + variant.suffix));
      // A job that starts from another's model gets that one's split.
      if (!spec.data().has_split_seed() && !ParseJobSource(spec.model().from()))
        spec.mutable_data()->set_split_seed(jobs[0].settings.train.seed);
    });
  }
  return jobs;
}

}  // namespace muster
