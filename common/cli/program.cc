#include "common/cli/program.h"

#include <spdlog/cfg/env.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/base/units.h"
#include "common/cli/completion.h"
#include "common/os/files.h"

namespace muster {
namespace {

constexpr const char* kLogPattern = "%Y-%m-%d %H:%M:%S.%e %^%l%$ %v";

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

// The shell passes the line, and the cursor's place in it, as variables.
void PrintCompletions(const CLI::App& app) {
  const std::string line = GetEnv("COMP_LINE").value_or("");
  size_t cursor = 0;
  for (auto left = ParseCount(GetEnv("COMP_POINT").value_or("")).value_or(0);
       left > 0 && cursor < line.size(); --left)
    NextCharacter(line, cursor);
  for (const std::string& word : Completions(app, line.substr(0, cursor)))
    std::cout << word << '\n';
}

// Messages hold names that users chose, so this keeps each record to one line. It works under any
// pattern that a program sets later.
class OneLineLogger final : public spdlog::logger {
 public:
  explicit OneLineLogger(const char* name)
      : logger(name, std::make_shared<spdlog::sinks::stderr_color_sink_mt>()) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string line = OneLine({message.payload.data(), message.payload.size()});
    spdlog::details::log_msg shown = message;
    shown.payload = line;
    logger::sink_it_(shown);
  }
};

// Some errors have several lines, such as those that quote ssh. The later ones are marked, so that
// a line break in a name can't pass for the start of another message.
std::string AsOneMessage(std::string_view text) {
  std::string message;
  for (const char letter : WithControlsEscaped(Printable(Trim(text)))) {
    message += letter;
    if (letter == '\n') message += "  | ";
  }
  return message;
}

int ParseAndRun(const char* name, const char* description, int argc, char** argv,
                const std::function<void(CLI::App&)>& define) {
  const auto report = [&](const std::exception& error) {
    std::cerr << name << ": " << AsOneMessage(error.what()) << '\n';
  };
  spdlog::set_default_logger(std::make_shared<OneLineLogger>(name));
  spdlog::set_pattern(kLogPattern);
  spdlog::cfg::load_env_levels("MUSTER_LOG");
  CLI::App app(description, name);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    return CLI::FailureMessage::simple(failed, {error.get_name(), AsOneMessage(error.what())});
  });
  app.set_version_flag("--version", std::format("{} {}", name, Version()));
  app.add_flag_callback(
         "--completion", [&] { throw CLI::CallForVersion(CompletionScript(name), 0); },
         "Print what bash or zsh needs to complete this program's words")
      ->trigger_on_parse();
  try {
    define(app);
    if (argc > 1 && std::string_view(argv[1]) == "--complete") {
      PrintCompletions(app);
    } else {
      app.parse(argc, argv);
    }
    return 0;
  } catch (const CLI::RuntimeError& error) {
    return error.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : ExitCode(ErrorKind::kInvalid);
  } catch (const Error& error) {
    report(error);
    return ExitCode(error.kind());
  } catch (const std::exception& error) {
    report(error);
    return 1;
  }
}

}  // namespace

std::string_view Version() { return MUSTER_VERSION; }

void RunProgram(const char* name, const char* description, int argc, char** argv,
                const std::function<void(CLI::App&)>& define) {
  const int code = ParseAndRun(name, description, argc, argv, define);
  std::cout.flush();
  // Threads of gRPC and of abandoned groups still run, and exit handlers, OpenSSL's above all,
  // would free what they use.
  std::_Exit(code);
}

void AddLogOption(CLI::App& app) {
  const auto open = [](const std::string& path) {
    spdlog::file_event_handlers handlers;
    // What libraries print, and the last error, belong in the current file too.
    handlers.after_open = [](const spdlog::filename_t&, std::FILE* file) {
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(fileno(file), stream);
    };
    const auto sink = std::make_shared<spdlog::sinks::rotating_file_sink_mt>(
        path, /*max_size=*/5'000'000, /*max_files=*/1, /*rotate_on_open=*/false, handlers);
    sink->set_pattern(kLogPattern);
    spdlog::default_logger()->sinks() = {sink};
    spdlog::default_logger()->flush_on(spdlog::level::trace);
  };
  app.add_option_function<std::string>(
         "--log", open,
         "Log here and not to stderr. At 5 MB the file takes the place of one older file")
      ->type_name("FILE");
}

void AllowManyFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  Check(pthread_sigmask(SIG_BLOCK, &signals, nullptr) == 0);
  Check(std::signal(SIGPIPE, SIG_IGN) != SIG_ERR);
}

bool AwaitStopSignal(int milliseconds) {
  const sigset_t signals = StopSignals();
  const timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000L};
  return sigtimedwait(&signals, nullptr, &timeout) > 0;
}

}  // namespace muster
