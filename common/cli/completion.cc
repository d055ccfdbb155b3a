#include "common/cli/completion.h"

#include <CLI/CLI.hpp>
#include <format>

#include "common/base/text.h"

namespace muster {
namespace {

// CLI11 shows a list of choices as TEXT:{a,b}.
std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == type.npos) return {};
  return Split(type.substr(open + 1, type.find('}') - open - 1), ",");
}

}  // namespace

std::string CompletionScript(std::string_view program) {
  return std::format(
      "[ -z \"${{ZSH_VERSION-}}\" ] || {{ autoload -U +X bashcompinit && bashcompinit; }}\n"
      "complete -o default -C '{0} --complete' {0}\n",
      program);
}

std::vector<std::string> Completions(const CLI::App& app, std::string_view line) {
  const size_t last_space = line.rfind(' ');
  const std::string_view word = line.substr(last_space + 1);
  const CLI::App* command = &app;
  const CLI::Option* awaits_value = nullptr;
  for (const std::string& earlier : Split(line.substr(0, last_space), " ")) {
    if (std::exchange(awaits_value, nullptr) != nullptr) continue;
    if (const CLI::App* named = command->get_subcommand_no_throw(earlier)) command = named;
    for (const CLI::App* owner : {&app, command}) {
      const CLI::Option* option =
          earlier.starts_with('-') ? owner->get_option_no_throw(earlier) : nullptr;
      if (option != nullptr && option->get_items_expected_min() > 0) awaits_value = option;
    }
  }

  std::vector<std::string> words;
  if (awaits_value != nullptr) {
    words = ChoicesOf(*awaits_value);
  } else if (word.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
    }
  } else {
    for (const CLI::App* each : command->get_subcommands({})) {
      if (!each->get_group().empty()) words.push_back(each->get_name());
    }
  }
  std::erase_if(words, [&](const std::string& each) { return !each.starts_with(word); });
  return words;
}

}  // namespace muster
