#include "worker/agent/output_lines.h"

#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kMaxLineBytes = 4096;
constexpr size_t kTailLines = 200;
constexpr char kEscape = '\x1b';

}  // namespace

void OutputLines::Add(std::string_view bytes) {
  for (const char letter : bytes) {
    if (escape_.size() == 1 && letter != '[') line_ += std::exchange(escape_, "");
    if (letter == '\n' && lines_up_ == 0) {
      EndLine();
    } else if (letter == '\n' || letter == '\r') {
      lines_up_ -= letter == '\n' ? 1 : 0;
      Return();
    } else if (letter == kEscape || !escape_.empty()) {
      AddToEscape(letter);
    } else {
      line_ += letter;
    }
    // The end waits, as it may be the start of a secret.
    if (line_.size() < kMaxLineBytes + filter_.longest()) continue;
    line_ = filter_(line_);
    if (line_.size() < kMaxLineBytes + filter_.longest()) continue;
    Emit(line_.substr(0, kMaxLineBytes), /*unfinished=*/false);
    line_.erase(0, kMaxLineBytes);
  }
}

void OutputLines::AddToEscape(char letter) {
  escape_ += letter;
  if (escape_.size() <= 2 ||
      (std::isalpha(static_cast<unsigned char>(letter)) == 0 && escape_.size() < 32))
    return;
  if (letter == 'A' && is_bar_) lines_up_ = std::min(lines_up_ + 1, 8);
  // Colours and a bar's own movements go. Any other is shown, harmlessly.
  if (std::string_view("mAK").find(letter) == std::string_view::npos) line_ += escape_;
  escape_.clear();
}

void OutputLines::Return() {
  if (!Trim(line_).empty()) drawn_ = line_;
  line_.clear();
  is_bar_ = true;
}

void OutputLines::EndLine() {
  const std::string text = filter_(is_bar_ && Trim(line_).empty() ? drawn_ : line_);
  for (size_t start = 0; start < text.size(); start += kMaxLineBytes)
    Emit(text.substr(start, kMaxLineBytes), /*unfinished=*/false);
  line_.clear();
  drawn_.clear();
  escape_.clear();
  is_bar_ = false;
}

void OutputLines::ShowBar(Clock::time_point now) {
  if (!is_bar_ || now < next_showing_) return;
  // What is being drawn may end in half a secret, unless it has stood still since the last call.
  const bool stands = std::exchange(last_seen_, line_) == line_ && !Trim(line_).empty();
  const std::string text = filter_(stands ? line_ : drawn_).substr(0, kMaxLineBytes);
  if (text.empty() || text == shown_) return;
  next_showing_ = now + std::chrono::seconds(2);
  Emit(text, /*unfinished=*/true);
}

void OutputLines::Emit(const std::string& text, bool unfinished) {
  v1::LogLine line;
  line.set_text(Printable(text));
  line.set_unfinished(unfinished);
  line.set_redraws(!std::exchange(shown_, unfinished ? text : "").empty());
  if (!unfinished) tail_.push_back(line.text());
  if (tail_.size() > kTailLines) tail_.pop_front();
  sink_(std::move(line));
}

}  // namespace muster
