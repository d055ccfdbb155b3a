#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "common/base/json.h"
#include "common/job/settings.h"
#include "common/os/files.h"

namespace muster {

inline constexpr size_t kMaxJobFileBytes = size_t{1} << 20;

struct JobFile {
  v1::JobSpec spec;      // To store or send, with every default filled in.
  JobSettings settings;  // To read.
  fs::path path;
  std::map<std::string, std::string> origins;  // Key to "job.yaml:7", or to the --set that gave it.

  // Where to point an error about this key.
  std::string Where(const std::string& key) const;
  // Whether it has a `parallel` section.
  bool NamesLayout() const {
    return std::ranges::any_of(origins,
                               [](const auto& each) { return each.first.starts_with("parallel"); });
  }
  // Changes both forms, with no check.
  void Change(const std::function<void(v1::JobSpec&)>& change) {
    change(spec);
    settings = SettingsOf(spec);
  }
};

// `overrides` are KEY=VALUE. Throws kInvalid with the file, the line, the cause and the way out.
JobFile ParseJob(const std::string& text, const fs::path& path,
                 std::span<const std::string> overrides = {});
JobFile LoadJobFile(const fs::path& path, std::span<const std::string> overrides = {});
// The same for a stored job, all of whose keys are checked again.
JobFile ReviseJob(const v1::JobSpec& spec, std::span<const std::string> overrides);

// Whether a KEY=VALUE is one that may change a job that exists.
bool IsRevisable(std::string_view override);
// Whether it is one of those that may also change a command that exists.
bool MendsProgram(std::string_view override);

// In the job file's layout. ParseJob reads it back to the same spec.
Json SpecToJson(const v1::JobSpec& spec);
// The same with only the keys that decide its result.
Json DecisiveKeysToJson(const v1::JobSpec& spec);

}  // namespace muster
