// JSON as Python writes it, which is with NaN and Infinity. Those become null. Errors are kInvalid,
// with no location. Text that isn't UTF-8 is passed on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {

Json ParseRowJson(std::string_view text);
// Takes the next value from the reader, and leaves what follows it.
Json ReadJsonValue(TextReader& reader, size_t most_bytes);

// The size of the value that the text starts with, or 0 if it starts with none that is whole.
size_t SizeOfFirstValue(std::string_view text);
// Whether its first value goes wrong before the text's end, and no later line has one to itself.
bool StartsWithBrokenJson(std::string_view text);

// The first 1,000, which are more than any schema needs.
std::vector<std::string> KeysOf(const Json& object);

}  // namespace muster
