// What the four programs' main functions share.
#pragma once

#include <functional>
#include <string_view>

namespace CLI {
class App;
}

namespace muster {

// Programs of different protocols refuse each other. Adding a field doesn't raise it.
inline constexpr int kProtocol = 1;

std::string_view Version();

// Sets up logging to stderr, lets `define` add options and callbacks, and runs them. Then ends the
// process, having printed any error. A callback chooses another code with CLI::RuntimeError.
[[noreturn]] void RunProgram(const char* name, const char* description, int argc, char** argv,
                             const std::function<void(CLI::App&)>& define);

// Adds --log FILE, for a program that runs for months with no journald to bound its log.
void AddLogOption(CLI::App& app);

// Each connection takes a descriptor, and the usual soft limit is 1,024.
void AllowManyFiles();

// Routes SIGINT and SIGTERM to AwaitStopSignal. Call it before any thread starts.
void BlockStopSignals();
// Returns true if one arrived within the time.
bool AwaitStopSignal(int milliseconds);

}  // namespace muster
