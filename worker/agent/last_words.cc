#include "worker/agent/last_words.h"

#include <algorithm>
#include <array>
#include <format>
#include <vector>

#include "common/base/sha256.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kShownLines = 3;
constexpr size_t kShownBytes = 300;

// PyTorch starts each line of a traceback with "[rank1]: ".
std::string_view WithoutRank(std::string_view line) {
  const size_t end = line.find("]:");
  if (!line.starts_with("[rank") || end == line.npos) return line;
  return line.substr(std::min(end + 3, line.size()));
}

struct LastWords {
  std::string place;  // Of a Python error, as "train.py:12".
  std::vector<std::string> lines;
};

// Warnings at exit often follow a traceback, so its error is taken and not the very last lines.
LastWords LastWordsOf(const std::deque<std::string>& printed) {
  LastWords words;
  bool in_frames = false;
  bool has_traceback = false;
  for (const std::string& whole : printed) {
    const std::string_view line = WithoutRank(whole);
    if (line.find("Traceback (most recent call last)") != line.npos) {
      words = {};
      in_frames = has_traceback = true;
    } else if (const size_t at = line.find("\", line ");
               in_frames && line.starts_with("  File \"") && at != line.npos) {
      const size_t name = line.find_last_of("/\"", at - 1) + 1;
      const std::string_view number = line.substr(at + 8);
      words.place =
          std::format("{}:{}", line.substr(name, at - name), number.substr(0, number.find(',')));
    } else if (!Trim(line).empty() && !(in_frames && line.starts_with(' '))) {
      in_frames = false;
      const bool is_afterword = has_traceback && !words.lines.empty() &&
                                (line.starts_with('[') || line.find("Warning") != line.npos);
      if (is_afterword || (has_traceback && words.lines.size() == kShownLines)) continue;
      if (words.lines.size() == kShownLines) words.lines.erase(words.lines.begin());
      words.lines.push_back(Printable(Trim(line).substr(0, kShownBytes)));
    }
  }
  return words;
}

}  // namespace

bool BlamesPeer(const std::deque<std::string>& lines) {
  constexpr std::array kSigns = {"closed by peer", "reset by peer", "remote process exited",
                                 "DistNetworkError"};
  const std::string text = Join(LastWordsOf(lines).lines);
  return std::ranges::any_of(kSigns,
                             [&](const char* sign) { return text.find(sign) != text.npos; });
}

void AddLastWords(const std::deque<std::string>& lines, v1::Failure& failure) {
  const std::string& message = failure.message();
  // A signal from outside has nothing to do with what was printed.
  const bool exited = message.find("exited with code") != message.npos;
  if (!exited && !message.ends_with("SIGABRT")) return;
  const LastWords words = LastWordsOf(lines);
  if (words.lines.empty()) return;
  const std::string error = Join(words.lines, " | ");
  if (!BlamesPeer(lines)) {
    // Times, addresses and process ids differ from try to try.
    std::string steady = words.place.empty() ? words.lines.back() : words.lines.front();
    std::erase_if(steady, [](unsigned char letter) { return std::isxdigit(letter) != 0; });
    Sha256 hash;
    hash.Update(message + words.place + steady);
    failure.set_signature(hash.Finish().substr(0, 16));
  }
  failure.set_message(std::format("{}: {}{}", message, error,
                                  words.place.empty() ? "" : std::format(" (at {})", words.place)));
}

}  // namespace muster
