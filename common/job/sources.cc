#include "common/job/sources.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {

std::string NameOf(Part part) { return ByPart<const char*>{"train", "validation", "test"}[part]; }

const FileList& FilesOf(const v1::JobInputs& inputs, Part part) {
  return part == Part::kTrain  ? inputs.train()
         : part == Part::kTest ? inputs.test()
                               : inputs.validation();
}

FileList& FilesOf(v1::JobInputs& inputs, Part part) {
  return *(part == Part::kTrain  ? inputs.mutable_train()
           : part == Part::kTest ? inputs.mutable_test()
                                 : inputs.mutable_validation());
}

HubPath ParseHubPath(std::string_view address) {
  const std::vector<std::string> segments = Split(address, "/");
  if (!address.starts_with("hf://datasets/") || segments.size() < 4) {
    FailInvalid("{} must be hf://datasets/OWNER/NAME, with a file or glob after it if need be",
                Quoted(address));
  }
  const size_t at = segments[3].find('@');
  HubPath parsed{.repository = segments[2] + "/" + segments[3].substr(0, at)};
  std::span<const std::string> rest = std::span(segments).subspan(4);
  if (at != std::string::npos) parsed.revision = segments[3].substr(at + 1);
  // The Hub's own branches have slashes in their names, which may also be written as %2F.
  if (parsed.revision == "refs" && rest.size() >= 2) {
    parsed.revision += "/" + Join(rest.first(2), "/");
    rest = rest.subspan(2);
  }
  if (parsed.revision == "~parquet") parsed.revision = "refs/convert/parquet";
  parsed.revision = Join(Split(parsed.revision, "%2F"), "/");
  parsed.path = Join(rest, "/");
  return parsed;
}

std::optional<JobSource> ParseJobSource(std::string_view from) {
  if (!from.starts_with("job:")) return std::nullopt;
  const size_t at = std::min(from.find('@'), from.size());
  const std::string_view digits = Trim(from.substr(4, at - 4));
  const std::string_view which = from.substr(at);
  const auto job = ParseCount(digits);
  if (!job || digits.find_first_not_of("0123456789") != digits.npos ||
      (!which.empty() && which != "@best" && which != "@last"))
    FailInvalid("{} must be job:ID, job:ID@best or job:ID@last", Quoted(from));
  return JobSource{*job, std::string(which.substr(which.empty() ? 0 : 1))};
}

}  // namespace muster
