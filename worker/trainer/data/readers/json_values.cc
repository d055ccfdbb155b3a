#include "worker/trainer/data/readers/json_values.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <cmath>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr unsigned kJsonFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseIterativeFlag |
                                rapidjson::kParseFullPrecisionFlag;

// One of RapidJSON's handlers.
class ValueBuilder {
 public:
  bool Null() { return value_.Add(nullptr); }
  bool Bool(bool value) { return value_.Add(value); }
  bool Int(int value) { return value_.Add(value); }
  bool Uint(unsigned value) { return value_.Add(value); }
  bool Int64(int64_t value) { return value_.Add(value); }
  bool Uint64(uint64_t value) { return value_.Add(value); }
  bool Double(double value) { return value_.Add(std::isfinite(value) ? Json(value) : Json()); }
  bool String(const char* text, unsigned size, bool /*copy*/) {
    if (size > kMaxRowBytes) FailRowTooLong();
    return value_.Add(std::string_view(text, size));
  }
  bool Key(const char* text, unsigned size, bool /*copy*/) { return value_.Key({text, size}); }
  // The parser names this, and calls it only if it is told to leave numbers as text.
  static bool RawNumber(const char* /*text*/, unsigned /*size*/, bool /*copy*/) { return false; }
  bool StartObject() { return Open(); }
  bool StartArray() { return Open(); }
  bool EndObject(unsigned /*count*/) { return value_.CloseObject(); }
  bool EndArray(unsigned /*count*/) { return value_.CloseArray(); }

  template <unsigned kFlags, typename Stream>
  Json Parse(Stream& stream) {
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, *this);
    if (!result.IsError()) return value_.Finish();
    std::string_view cause = rapidjson::GetParseError_En(result.Code());
    if (cause.ends_with('.')) cause.remove_suffix(1);
    FailInvalid("not valid JSON ({}, after {})", cause,
                Count(static_cast<int64_t>(result.Offset()), "byte"));
  }

 private:
  bool Open() {
    if (std::cmp_greater_equal(value_.depth(), kMaxJsonDepth))
      FailInvalid("nested more than {} levels deep; flatten it", kMaxJsonDepth);
    return value_.Open();
  }

  JsonAssembly value_;
};

// A TextReader as one of RapidJSON's streams.
class ValueStream {
 public:
  using Ch = char;

  ValueStream(TextReader& reader, size_t most_bytes) : reader_(reader), most_(most_bytes) {}
  ValueStream(const ValueStream&) = delete;
  ~ValueStream() { reader_.Skip(next_); }

  char Peek() {
    if (next_ == ahead_.size()) {
      if (Tell() > most_) FailRowTooLong();
      before_ += next_;
      reader_.Skip(std::exchange(next_, 0));
      ahead_ = reader_.Peek();
    }
    return ahead_.empty() ? '\0' : ahead_[next_];
  }
  char Take() {
    const char letter = Peek();
    if (!ahead_.empty()) ++next_;
    return letter;
  }
  size_t Tell() const { return before_ + next_; }
  // The parser names these, and calls them only when it writes in place.
  static char* PutBegin() { return nullptr; }
  static void Put(char /*letter*/) {}
  static size_t PutEnd(char* /*begin*/) { return 0; }

 private:
  TextReader& reader_;
  size_t most_;
  std::string_view ahead_;
  size_t next_ = 0;
  size_t before_ = 0;
};

rapidjson::ParseResult CheckFirstValue(rapidjson::MemoryStream& stream) {
  rapidjson::BaseReaderHandler<> ignore;
  return rapidjson::Reader().Parse<kJsonFlags | rapidjson::kParseStopWhenDoneFlag>(stream, ignore);
}

}  // namespace

Json ParseRowJson(std::string_view text) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != text.npos) FailInvalid("not valid JSON (it has a zero byte)");
  rapidjson::MemoryStream stream(text.data(), text.size());
  return ValueBuilder().Parse<kJsonFlags>(stream);
}

Json ReadJsonValue(TextReader& reader, size_t most_bytes) {
  ValueStream stream(reader, most_bytes);
  return ValueBuilder().Parse<kJsonFlags | rapidjson::kParseStopWhenDoneFlag>(stream);
}

size_t SizeOfFirstValue(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  return CheckFirstValue(stream).IsError() ? 0 : stream.Tell();
}

bool StartsWithBrokenJson(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  // Where the text was cut, a word or an escape may be too.
  if (!CheckFirstValue(stream).IsError() || stream.Tell() + 12 >= text.size()) return false;
  const size_t second = text.find("\n{");
  return second == text.npos || SizeOfFirstValue(text.substr(second)) == 0;
}

std::vector<std::string> KeysOf(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& member : object.items()) {
    if (keys.size() < 1000) keys.push_back(member.key());
  }
  return keys;
}

}  // namespace muster
