// Shell completion, answered by the program itself so that it always matches its options.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace muster {

// What bash and zsh must run to have `program` asked.
std::string CompletionScript(std::string_view program);

// The ways to finish the last word of `line`. With none, the shell offers files.
std::vector<std::string> Completions(const CLI::App& app, std::string_view line);

}  // namespace muster
