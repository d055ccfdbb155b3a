#include "worker/trainer/data/readers/text_reader.h"

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr const char* kRowTooLong =
    "the row is larger than the limit of 16 MiB; split it, or remove it";

// Takes a byte order mark off `first`. Returns nothing for UTF-8.
std::string EncodingOf(std::string_view& first, const std::string& named) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* marked =
      ucnv_detectUnicodeSignature(first.data(), static_cast<int32_t>(first.size()), &mark, &status);
  if (marked != nullptr && std::string_view(marked).starts_with("UTF-") &&
      std::string_view(marked) != "UTF-7") {
    first.remove_prefix(mark);
    return std::string_view(marked) == "UTF-8" ? "" : marked;
  }
  if (!named.empty()) return named;
  // Text in any other encoding has no zero bytes, and which of those it is in can't be known.
  if (first.find('\0') == first.npos) return "";
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), first.data(), static_cast<int32_t>(first.size()), &status);
  const UCharsetMatch* match = ucsdet_detect(detector.getAlias(), &status);
  const std::string name = match == nullptr ? "" : ucsdet_getName(match, &status);
  return name.starts_with("UTF-") && name != "UTF-8" ? name : "";
}

}  // namespace

class TextReader::Decoder {
 public:
  explicit Decoder(const char* encoding) : encoding_(encoding) {
    from_.adoptInstead(ucnv_open(encoding, &status_));
    to_.adoptInstead(ucnv_open("UTF-8", &status_));
    ucnv_setToUCallBack(from_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &status_);
  }

  // An empty chunk is the end. Stops at the first invalid byte, after which failed() is true.
  std::string_view Decode(std::string_view chunk) {
    out_.resize(4 * (chunk.size() + pivot_.size()));
    char* target = out_.data();
    const char* source = chunk.empty() ? "" : chunk.data();
    ucnv_convertEx(to_.getAlias(), from_.getAlias(), &target, target + out_.size(), &source,
                   source + chunk.size(), pivot_.data(), &pivot_source_, &pivot_target_,
                   pivot_.data() + pivot_.size(), /*reset=*/0, static_cast<UBool>(chunk.empty()),
                   &status_);
    return {out_.data(), target};
  }

  bool failed() const { return U_FAILURE(status_) != 0; }
  const std::string& encoding() const { return encoding_; }

 private:
  std::string encoding_;
  UErrorCode status_ = U_ZERO_ERROR;
  icu::LocalUConverterPointer from_;
  icu::LocalUConverterPointer to_;
  std::array<UChar, 1024> pivot_{};
  UChar* pivot_source_ = pivot_.data();
  UChar* pivot_target_ = pivot_.data();
  std::string out_;
};

TextReader::TextReader(const NamedPath& file, const std::string& encoding)
    : name_(file.name), source_(file) {
  std::string_view first = source_.Next();
  if (const std::string found = EncodingOf(first, encoding); !found.empty())
    decoder_ = std::make_unique<Decoder>(found.c_str());
  if (decoder_) first = decoder_->Decode(first);
  // Elsewhere a stray CR must not end a line, or aligned files would slip.
  cr_ends_lines_ = std::ranges::count(first, '\r') > 2 * std::ranges::count(first, '\n');
  Take(first);
}

TextReader::~TextReader() = default;

void TextReader::Take(std::string_view bytes) {
  buffer_.erase(0, std::exchange(position_, 0));
  if (!held_cr_ && bytes.find('\r') == bytes.npos) {
    buffer_ += bytes;
    return;
  }
  for (const char letter : bytes) {
    // Python on Windows can write CR CR LF.
    if (held_cr_ && letter != '\n' && (letter != '\r' || cr_ends_lines_))
      buffer_ += cr_ends_lines_ ? '\n' : '\r';
    held_cr_ = letter == '\r';
    if (!held_cr_) buffer_ += letter;
  }
}

std::string_view TextReader::Peek(size_t least) {
  while (buffer_.size() - position_ < least) {
    if (decoder_ && decoder_->failed()) {
      const int64_t ahead = std::ranges::count(std::string_view(buffer_).substr(position_), '\n');
      FailInvalid("{}:{}: not {} text; save the file as UTF-8, or set data.encoding", name_,
                  line_number_ + ahead, decoder_->encoding());
    }
    if (ended_) break;
    const std::string_view bytes = source_.Next();
    ended_ = bytes.empty();
    Take(decoder_ ? decoder_->Decode(bytes) : bytes);
    if (ended_ && held_cr_) buffer_ += '\n';
  }
  return std::string_view(buffer_).substr(position_);
}

void TextReader::Skip(size_t bytes) {
  line_number_ += std::ranges::count(std::string_view(buffer_).substr(position_, bytes), '\n');
  position_ += bytes;
}

bool TextReader::ReadLine(std::string& line) {
  line.clear();
  std::string_view text = Peek();
  if (text.empty()) return false;
  for (; !text.empty(); text = Peek()) {
    const size_t end = std::min(text.find('\n'), text.size());
    line += text.substr(0, end);
    if (line.size() > kMaxRowBytes) FailTooLong(line_number_);
    position_ += std::min(end + 1, text.size());
    if (end < text.size()) break;
  }
  ++line_number_;
  if (line.starts_with("\uFEFF")) line.erase(0, 3);  // Left by files that were joined.
  return true;
}

void TextReader::FailTooLong(int64_t line) const {
  FailInvalid("{}:{}: {}", name_, line, kRowTooLong);
}

void FailRowTooLong() { FailInvalid("{}", kRowTooLong); }

void FailNotUtf8(std::string_view what) {
  FailInvalid(
      "{} is not UTF-8 text; save the file as UTF-8, or name its encoding, as in data.encoding: "
      "windows-1252",
      what);
}

}  // namespace muster
