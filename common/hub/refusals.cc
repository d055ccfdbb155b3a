#include "common/hub/refusals.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

// The size above which huggingface_hub doesn't try plain HTTP. Mirrors may serve more, so we try.
constexpr uint64_t kLargestPlainDownload = 50'000'000'000;

// As in `HTTP 403, "Access to model…"`. Viewers can read a job's reason, so a token that the
// server echoes is left out.
std::string DescribeReply(const HttpResponse& response, const HubOptions& options) {
  std::string words = response.Header("x-error-message");
  if (words.empty()) return std::format("HTTP {}", response.status);
  if (!options.token.empty()) absl::StrReplaceAll({{options.token, "…"}}, &words);
  return std::format("HTTP {}, \"{}\"", response.status, Printable(words.substr(0, 400)));
}

std::chrono::seconds RequestedWait(const HttpResponse& response) {
  const std::string after = response.Header("retry-after");
  int64_t seconds = ParseCount(after).value_or(0);
  if (const auto date = seconds == 0 ? ParseHttpDate(after) : std::nullopt) {
    // The server's own clock is the one that the date was set by.
    const auto now =
        ParseHttpDate(response.Header("date"))
            .value_or(std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
    seconds = (*date - now).count();
  }
  // As in `"resolvers";r=0;t=55`: no requests remain, and the window ends in 55 seconds.
  for (const std::string& limit : Split(response.Header("ratelimit"), ",")) {
    const std::vector<std::string> parameters = Split(absl::StrReplaceAll(limit, {{" ", ""}}), ";");
    if (std::ranges::count(parameters, "r=0") == 0) continue;
    for (const std::string& parameter : parameters) {
      if (parameter.starts_with("t="))
        seconds = std::max(seconds, ParseCount(parameter.substr(2)).value_or(0));
    }
  }
  return std::chrono::seconds(std::max<int64_t>(seconds, 0));
}

// The Hub answers 401 to whoever it can't identify, and 403 to a known account that lacks a right.
std::string AdviceOnAccess(const HttpResponse& response, bool gated, const HubSubject& subject,
                           const HubOptions& options) {
  const std::string origin = OriginOf(response.url);
  const std::string words = response.Header("x-error-message");
  const std::string licence = std::format("accept its licence at {}/{}{}", origin,
                                          subject.is_model ? "" : "datasets/", subject.name);
  const bool has_token = !options.token.empty();
  if (origin != OriginOf(options.endpoint)) {
    if (response.status != 401 && !gated) return "check the name, the network and HF_ENDPOINT";
    return std::format(
        "{}a token goes only to HF_ENDPOINT, which redirected there, so set HF_ENDPOINT={} on {}{}",
        gated ? "" : "check the name; if it is private, ", origin, options.machine,
        has_token ? "" : " and set HF_TOKEN");
  }
  if (has_token && response.status == 401)
    return "the token is invalid or has expired; set HF_TOKEN to a new one";
  if (!gated) {
    return has_token ? "check the name, and that the account and the token in HF_TOKEN may read it"
                     : "check the name, and if it is private set HF_TOKEN";
  }
  if (!has_token) return licence + " and set HF_TOKEN to a token of that account";
  if (words.find("fine-grained") != words.npos)
    return "let the token read gated repositories, or set HF_TOKEN to one that may";
  return std::format(
      "the token is valid, but its account has no access yet; {} and await any approval", licence);
}

std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-:").find(static_cast<char>(letter)) != std::string_view::npos;
  });
  return plain ? text : "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

}  // namespace

void RequireHubSuccess(const HttpResponse& response, const HubSubject& subject,
                       const HubOptions& options) {
  const int status = response.status;
  if (status < 400) return;
  const std::string reply = DescribeReply(response, options);
  if (status == 429) throw HubBusy(reply, RequestedWait(response));
  if (status == 503 && response.headers.contains("retry-after"))
    throw HubBusy(reply, RequestedWait(response));
  if (status == 408 || status >= 500) throw Error(ErrorKind::kUnreachable, reply);
  const std::string code = response.Header("x-error-code");
  if (code == "RevisionNotFound") {
    FailInvalid("{} has no revision {}; check {}", subject.name, Quoted(subject.revision),
                subject.is_model ? "model.revision" : "what follows the @");
  }
  const std::string answered = std::format("{} answered {}", OriginOf(response.url), reply);
  // A fine-grained token without the right to gated repositories gets these words and no code.
  const bool gated =
      code == "GatedRepo" ||
      (status == 403 &&
       response.Header("x-error-message").find("public gated repositories") != std::string::npos);
  const std::string advice = AdviceOnAccess(response, gated, subject, options);
  if (gated) {
    throw HubGated(std::format("{} is gated: {}, then {} ({})", subject.name, advice,
                               options.try_again, answered));
  }
  if (code == "EntryNotFound" || (status != 401 && status != 403 && status != 404)) {
    FailInvalid("can't fetch {}: {}; check the name and HF_ENDPOINT, or name a local copy",
                subject.name, answered);
  }
  FailInvalid("{}{} {}; {}, then {}", subject.name,
              subject.is_model ? " is not a folder, and" : ":", answered, advice,
              options.try_again);
}

void RequireNotTooLarge(const HttpResponse& response, const HubFile& file,
                        const HubSubject& subject, const HubOptions& options) {
  // The Hub's storage answers 400, and a proxy with a limit of its own 413.
  if (file.size <= kLargestPlainDownload || (response.status != 400 && response.status != 413))
    return;
  const bool mirrored = OriginOf(options.endpoint) != "https://huggingface.co";
  FailInvalid(
      "{} of {} is {}, and the Hub doesn't serve files over 50 GB by plain HTTP ({}); on {}, "
      "install huggingface_hub with hf_xet and run `{}hf download {} {}{} --revision {} "
      "--cache-dir {}`, then {}",
      file.name, subject.name, FormatBytes(file.size), DescribeReply(response, options),
      options.machine, mirrored ? "HF_ENDPOINT=" + ShellWord(options.endpoint) + " " : "",
      subject.name, ShellWord(file.name), subject.is_model ? "" : " --repo-type dataset",
      ShellWord(file.commit), ShellWord(fs::absolute(options.cache)), options.try_again);
}

}  // namespace muster
