#include "common/job/job_key.h"

#include <algorithm>
#include <ranges>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/settings.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The fields from JobSpec down to the setting's own.
std::vector<const FieldDescriptor*> PathOf(const std::string& key) {
  std::vector<const FieldDescriptor*> path;
  const google::protobuf::Descriptor* type = v1::JobSpec::descriptor();
  for (const auto name : std::views::split(key, '.')) {
    path.push_back(type->FindFieldByName(std::string_view(name.begin(), name.end())));
    Check(path.back() != nullptr);
    type = path.back()->message_type();
  }
  return path;
}

std::pair<Message*, const FieldDescriptor*> FieldOf(const std::string& key, v1::JobSpec& spec) {
  const auto path = PathOf(key);
  Message* owner = &spec;
  for (size_t i = 0; i + 1 < path.size(); ++i)
    owner = owner->GetReflection()->MutableMessage(owner, path[i]);
  return {owner, path.back()};
}

// Bounds that only keep out absurd values would distract, so they are told only to one who hits
// them.
bool IsRemote(double bound) { return bound >= 1e6 || (bound > 0 && bound < 1e-3); }

std::string DescribeRange(double min, double max) {
  const std::string low = IsRemote(min) ? "above 0" : std::format("from {}", min);
  if (IsRemote(max)) return IsRemote(min) ? low : low + " up";
  return std::format("{}{} to {}", low, IsRemote(min) ? ", up" : "", max);
}

std::string HintAtBound(double value, double min, double max) {
  if (value > max && IsRemote(max)) return std::format("; the most is {:.0f}", max);
  return value > 0 && value < min && IsRemote(min) ? std::format("; the least is {}", min) : "";
}

// One with the same first word comes first, so that fp16 suggests fp16-mixed, and not fp32.
std::string HintAtChoice(const std::string& text, const std::vector<std::string>& choices) {
  const auto first_word = [](const std::string& x) {
    return Lower(x.substr(0, x.find_first_of("-_ ")));
  };
  std::vector<std::string> related = choices;
  std::erase_if(related,
                [&](const std::string& each) { return first_word(each) != first_word(text); });
  const std::string nearest = Nearest(text, related.empty() ? choices : related);
  return !related.empty() || IsSlipFor(text, nearest) ? std::format("; did you mean {}?", nearest)
                                                      : "";
}

}  // namespace

void JobKey::Set(v1::JobSpec& spec, const std::string& text) const {
  const auto [owner, field] = FieldOf(key, spec);
  const auto require = [&](bool holds, const std::string& hint = "") {
    if (!holds) FailInvalid("must be {}; got {}{}", Expected(), Quoted(text), hint);
  };
  const auto in_range = [&](double value) { return value >= min && value <= max; };
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    const auto count = ParseCount(text);
    const auto value = static_cast<double>(count.value_or(0));
    require(count && in_range(value), HintAtBound(value, min, max));
    owner->GetReflection()->SetInt64(owner, field, count.value_or(0));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
    const auto number = ParseNumber(text);
    require(number && in_range(*number), HintAtBound(number.value_or(0), min, max));
    owner->GetReflection()->SetDouble(owner, field, number.value_or(0));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    const std::string word = Lower(text);
    const bool yes = word == "true" || word == "yes" || word == "on";
    require(yes || word == "false" || word == "no" || word == "off");
    owner->GetReflection()->SetBool(owner, field, yes);
  } else if (!choices.empty()) {
    const auto found = std::ranges::find(choices, Lower(text), Lower);
    require(found != choices.end(), HintAtChoice(text, choices));
    owner->GetReflection()->SetString(owner, field, *found);
  } else {
    if (list ? Trim(text).empty() : text.empty())
      FailInvalid("is empty; give it a value or remove it");
    if (text != Printable(text)) FailInvalid("must be UTF-8 text with no control characters");
    if (check != nullptr) check(text);
    owner->GetReflection()->SetString(owner, field, text);
  }
}

void JobKey::Clear(v1::JobSpec& spec) const {
  const auto [owner, field] = FieldOf(key, spec);
  owner->GetReflection()->ClearField(owner, field);
}

bool JobKey::AppliesTo(const v1::JobSpec& spec) const {
  return scope == Scope::kAll || (scope == Scope::kCommands) == IsCommand(spec);
}

Json JobKey::Get(const v1::JobSpec& spec, bool even_if_unset) const {
  const auto path = PathOf(key);
  const FieldDescriptor* field = path.back();
  const Message* owner = &spec;
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    owner = &owner->GetReflection()->GetMessage(*owner, path[i]);
  }
  const auto* reflection = owner->GetReflection();
  if (!even_if_unset && field->has_presence() && !reflection->HasField(*owner, field))
    return nullptr;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return reflection->GetInt64(*owner, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection->GetDouble(*owner, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection->GetBool(*owner, field);
    default:
      return reflection->GetString(*owner, field);
  }
}

std::string JobKey::Expected() const {
  switch (PathOf(key).back()->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return "a whole number " + DescribeRange(min, max);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return "a number " + DescribeRange(min, max);
    case FieldDescriptor::CPPTYPE_BOOL:
      return "true or false";
    default:
      if (mapping || variables) return "a mapping";
      if (choices.empty()) return list || words ? "text or a list" : "text";
      return (choices.size() > 1 ? "one of " : "") + Join(choices);
  }
}

const JobKey* FindJobKey(std::string_view key) {
  const auto found = std::ranges::find(JobKeys(), key, &JobKey::key);
  return found == JobKeys().end() ? nullptr : &*found;
}

bool AnyKeyAt(std::string_view path, const std::function<bool(const JobKey&)>& test) {
  return std::ranges::any_of(JobKeys(), [&](const JobKey& each) {
    return (each.key + ".").starts_with(std::string(path) + ".") && test(each);
  });
}

std::string KeysReference() {
  std::string table = "| key | default | takes | meaning |\n|---|---|---|---|\n";
  for (const JobKey& key : JobKeys()) {
    table += std::format("| `{}` | {} | {} | {} |\n", key.key, key.default_value, key.Expected(),
                         key.help);
  }
  return table;
}

}  // namespace muster
