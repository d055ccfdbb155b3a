#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"
#include "worker/trainer/text/jinja/syntax.h"

namespace muster::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t open = rest_.find('{');
      while (open != rest_.npos && rest_.substr(open + 1, 1).find_first_of("{%#") != 0)
        open = rest_.find('{', open + 1);
      ReadText(std::min(open, rest_.size()));
      if (!rest_.empty()) ReadTag();
    }
    Add(Token::Kind::kEnd);
    return std::move(tokens_);
  }

 private:
  void Add(Token::Kind kind, std::string_view text = "", Value literal = {}) {
    tokens_.push_back({kind, line_, std::string(text), std::move(literal)});
  }
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool Skip(std::string_view text) { return rest_.starts_with(text) && !Take(text.size()).empty(); }
  std::string_view TakeWhile(const auto& belongs) {
    return Take(std::ranges::find_if_not(rest_, belongs) - rest_.begin());
  }
  [[noreturn]] void Fail(std::string_view why) const { FailInvalid("line {}: {}", line_, why); }

  // The tag that follows it decides what becomes of the white space at its end.
  void ReadText(size_t size) {
    const bool began_a_line = at_line_start_;
    std::string_view text = Take(size);
    const std::string_view mark = rest_.substr(std::min<size_t>(2, rest_.size()), 1);
    const size_t last_line = text.rfind('\n') + 1;
    if (mark == "-") {
      text = WithoutTrailingSpace(text);
    } else if (mark != "+" && !rest_.empty() && !rest_.starts_with("{{") &&
               (last_line > 0 || began_a_line) &&
               WithoutLeadingSpace(text.substr(last_line)).empty()) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Token::Kind::kText, "", std::string(text));
  }

  bool SkipClose(const std::string& close) {
    if (Skip("-" + close)) {
      Take(rest_.size() - WithoutLeadingSpace(rest_).size());
      return true;
    }
    if (close != "}}" && Skip("+" + close)) return true;
    if (!Skip(close)) return false;
    if (close != "}}") Skip("\n");
    return true;
  }

  void ReadTag() {
    const char kind = Take(2)[1];
    if (!Skip("-")) Skip("+");
    if (kind == '#') {
      while (!SkipClose("#}")) {
        if (Take(1).empty()) Fail("a comment isn't closed");
      }
      return;
    }
    Add(kind == '{' ? Token::Kind::kPrint : Token::Kind::kStatement);
    for (int brackets = 0;;) {
      TakeWhile(absl::ascii_isspace);
      if (rest_.empty()) Fail("a tag isn't closed");
      if (brackets == 0 && SkipClose(kind == '{' ? "}}" : "%}")) break;
      brackets += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      ReadToken();
    }
    Add(Token::Kind::kClose);
  }

  void ReadToken() {
    const char first = rest_[0];
    if (first == '"' || first == '\'') return ReadString();
    if (absl::ascii_isdigit(first)) return ReadNumber();
    if (absl::ascii_isalpha(first) || first == '_')
      return Add(Token::Kind::kName,
                 TakeWhile([](char x) { return absl::ascii_isalnum(x) || x == '_'; }));
    for (const char* sign : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (Skip(sign)) return Add(Token::Kind::kSign, sign);
    }
    Add(Token::Kind::kSign, Take(1));
  }

  void ReadNumber() {
    const bool is_index = tokens_.back().kind == Token::Kind::kSign && tokens_.back().text == ".";
    std::string text(TakeWhile(absl::ascii_isdigit));
    const size_t whole = text.size();
    for (const std::string_view joint : {".", "e", "e-", "e+"}) {
      if (is_index || !rest_.starts_with(joint) || rest_.size() == joint.size() ||
          !absl::ascii_isdigit(rest_[joint.size()]))
        continue;
      text += Take(joint.size());
      text += TakeWhile(absl::ascii_isdigit);
    }
    int64_t integer = 0;
    double number = 0;
    if (text.size() == whole ? !absl::SimpleAtoi(text, &integer) : !absl::SimpleAtod(text, &number))
      Fail("a number is too large");
    Add(Token::Kind::kLiteral, "", text.size() == whole ? Value(integer) : Value(number));
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Skip(quote)) {
      if (rest_.empty()) Fail("a string isn't closed");
      text += Skip("\\") ? ReadEscape() : std::string(Take(1));
    }
    Add(Token::Kind::kLiteral, "", text);
  }

  std::string ReadEscape() {
    constexpr std::string_view kLetters = "abfnrtv0\\'\"";
    constexpr std::string_view kMeanings("\a\b\f\n\r\t\v\0\\'\"", kLetters.size());
    const std::string letter(Take(1));
    if (letter.empty() || letter == "\n") return "";
    if (kLetters.find(letter) != kLetters.npos) return {kMeanings[kLetters.find(letter)]};
    if (letter != "x" && letter != "u" && letter != "U") return "\\" + letter;
    UChar32 code = 0;
    if (!absl::SimpleHexAtoi(Take(letter == "x" ? 2 : letter == "u" ? 4 : 8), &code))
      Fail("an escape in a string isn't a number");
    std::string bytes;
    return icu::UnicodeString(code).toUTF8String(bytes);
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool at_line_start_ = true;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  if (source.size() > size_t{1} << 20) FailInvalid("line 1: it is longer than the limit of 1 MiB");
  if (!IsUtf8(source)) FailInvalid("line 1: it is not UTF-8");
  std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace muster::jinja
