#include "common/base/json.h"

#include <google/protobuf/json/json.h>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"

namespace muster {
namespace {

// Copying and printing a value recurse, so the depth is checked before any value exists.
void CheckDepth(std::string_view text, std::string_view where) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxJsonDepth) {
      FailInvalid("{}: nested more than {} levels deep; flatten it", where, kMaxJsonDepth);
    }
  }
}

[[noreturn]] void FailNotJson(std::string_view where, const Json::exception& error) {
  std::string_view cause = error.what();
  cause = cause.substr(cause.find("] ") + 2);
  cause = cause.substr(0, cause.find("; last read"));
  constexpr std::string_view kFirstLine = "parse error at line 1, ";
  if (cause.starts_with(kFirstLine)) cause.remove_prefix(kFirstLine.size());
  FailInvalid("{}: not valid JSON ({})", where, Printable(cause.substr(0, 200)));
}

// Builds what Json::parse does, but makes each object with ObjectOf.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit JsonBuilder(std::string_view where) : where_(where) {}

  bool null() override { return value_.Add(nullptr); }
  bool boolean(bool value) override { return value_.Add(value); }
  bool number_integer(int64_t value) override { return value_.Add(value); }
  bool number_unsigned(uint64_t value) override { return value_.Add(value); }
  bool number_float(double value, const std::string& /*text*/) override {
    return value_.Add(value);
  }
  bool string(std::string& value) override { return value_.Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }  // JSON text has none.
  bool start_array(size_t /*size*/) override { return value_.Open(); }
  bool start_object(size_t /*size*/) override { return value_.Open(); }
  bool key(std::string& name) override { return value_.Key(name); }
  bool end_array() override { return value_.CloseArray(); }
  bool end_object() override { return value_.CloseObject(); }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    FailNotJson(where_, error);
  }

  Json Finish() { return value_.Finish(); }

 private:
  std::string_view where_;
  JsonAssembly value_;
};

}  // namespace

Json ParseJson(std::string_view text, std::string_view where) {
  CheckDepth(text, where);
  JsonBuilder builder(where);
  Check(Json::sax_parse(text, &builder));
  return builder.Finish();
}

nlohmann::json ParseLargeJson(std::string_view text, std::string_view where) {
  CheckDepth(text, where);
  try {
    return nlohmann::json::parse(text);
  } catch (const Json::exception& error) {
    FailNotJson(where, error);
  }
}

std::string PrettyJson(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string MessageToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  Check(google::protobuf::json::MessageToJsonString(message, &text, options).ok());
  return text;
}

void MessageFromJson(std::string_view text, std::string_view where,
                     google::protobuf::Message& message) {
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status = google::protobuf::json::JsonStringToMessage(text, &message, options);
  if (!status.ok()) Fail(ErrorKind::kDamaged, "{}: {}", where, Printable(status.message()));
}

}  // namespace muster
