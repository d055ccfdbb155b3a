#include "tests/unit/mutation.h"

#include <algorithm>

#include "common/base/json.h"

namespace muster {
namespace {

const std::vector<std::string> kExtremeNumbers = {"0",
                                                  "1",
                                                  "-1",
                                                  "-2",
                                                  "255",
                                                  "65536",
                                                  "16777215",
                                                  "2147483647",
                                                  "-2147483648",
                                                  "4294967296",
                                                  "9223372036854775807",
                                                  "18446744073709551615",
                                                  "1e308",
                                                  "-1e308",
                                                  "0.5"};
const std::vector<std::string> kOddValues = {"null",        "true",      "false",      "[]",
                                             "{}",          "[[]]",      "[null]",     R"("")",
                                             R"("\u0000")", R"("a\nb")", R"("(a*)*b")"};

void ListValues(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& inner : value) ListValues(inner, values);
}

}  // namespace

std::string Mutator::Bytes(std::string bytes, const std::vector<std::string>& words) {
  for (size_t edits = 1 + Below(1 + Below(6)); edits > 0 && !bytes.empty(); --edits)
    Edit(bytes, words);
  return bytes;
}

void Mutator::Edit(std::string& bytes, const std::vector<std::string>& words) {
  const size_t at = Below(bytes.size());
  const size_t length = 1 + Below(1 + Below(24));
  const std::string word = words.empty() ? bytes.substr(Below(bytes.size()), length) : OneOf(words);
  switch (Below(9)) {
    case 0:
      bytes[at] = static_cast<char>(random_());
      break;
    case 1:
      bytes[at] = static_cast<char>(bytes[at] ^ 1 << Below(8));
      break;
    case 2:
      bytes.erase(at, Below(8) == 0 ? bytes.size() : length);
      break;
    case 3:
      bytes.insert(at, bytes.substr(Below(bytes.size()), length));
      break;
    case 4:
      bytes.insert(at, word);
      break;
    case 5:
      bytes.replace(at, word.size(), word);
      break;
    case 6: {  // A binary number beside a power of two.
      uint64_t number = Below(2) == 0 ? 0 : uint64_t{1} << Below(64);
      number -= Below(2);
      const size_t size = size_t{1} << Below(4);
      bytes.replace(at, size, reinterpret_cast<const char*>(&number), size);
      break;
    }
    case 7:
      if (const size_t digit = bytes.find_first_of("0123456789", at); digit != bytes.npos)
        bytes.replace(digit, 1, OneOf(kExtremeNumbers));
      break;
    default: {  // Repetition is what shows a cost that grows faster than the input.
      std::string repeated = Below(2) == 0 ? word : bytes.substr(at, length);
      for (size_t doublings = Below(1 + Below(16)); doublings > 0; --doublings)
        repeated += repeated;
      bytes.insert(at, repeated);
    }
  }
}

std::string Mutator::JsonText(const std::string& text) {
  if (Below(4) == 0) return Bytes(text);
  Json json = Json::parse(text);
  for (size_t edits = 1 + Below(2); edits > 0; --edits) {
    std::vector<Json*> values;
    ListValues(json, values);
    Json& value = *values[Below(values.size())];
    const size_t kind = Below(4);
    if (kind < 2 && value.is_string()) {
      value = Bytes(value.get<std::string>());
    } else if (kind < 2 && value.is_structured() && !value.empty()) {
      value.erase(std::next(value.begin(), static_cast<ptrdiff_t>(Below(value.size()))));
    } else if (kind == 2) {
      value = Json(*values[Below(values.size())]);
    } else {
      value = Json::parse(OneOf(value.is_number() ? kExtremeNumbers : kOddValues));
    }
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace muster
