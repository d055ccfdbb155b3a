#pragma once

#include <map>
#include <span>
#include <string>

#include "common/base/json.h"
#include "common/base/units.h"
#include "common/os/files.h"
#include "proto/job.pb.h"

namespace muster {

inline constexpr size_t kMaxJobFileBytes = size_t{1} << 20;

struct JobFile {
  v1::JobSpec spec;  // With every default filled in.
  fs::path path;
  std::map<std::string, std::string> origins;  // Key to "job.yaml:7", or to the --set that gave it.

  // Where to point an error about this key.
  std::string Where(const std::string& key) const;
};

// `overrides` are KEY=VALUE. Throws kInvalid with the file, the line, the cause and the way out.
JobFile ParseJob(const std::string& text, const fs::path& path,
                 std::span<const std::string> overrides = {});
JobFile LoadJobFile(const fs::path& path, std::span<const std::string> overrides = {});

// Whether a KEY=VALUE is one that may change a job that exists.
inline bool IsRevisable(std::string_view override) {
  return override.starts_with("resources.") || override.starts_with("parallel.") ||
         override.starts_with("parallel=");
}

// validation.every, or what stands in for it. Never a time.
Interval ValidationInterval(const v1::JobSpec& spec);

// In the job file's layout. ParseJob reads it back to the same spec.
Json SpecToJson(const v1::JobSpec& spec);

}  // namespace muster
