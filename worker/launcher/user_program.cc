#include "worker/launcher/user_program.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/waiting.h"
#include "common/os/process.h"
#include "worker/trainer/kernels/trouble.h"

namespace muster {
namespace {

fs::path FindProgram(const std::string& name, const fs::path& folder,
                     const std::map<std::string, std::string>& variables) {
  const bool is_path = name.find('/') != name.npos;
  const std::string search = variables.contains("PATH") ? variables.at("PATH") : SearchPath();
  for (const std::string& place : is_path ? std::vector<std::string>{"."} : Split(search, ":")) {
    fs::path path = folder / place / name;
    if (std::error_code error; fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0)
      return path.lexically_normal();
  }
  throw UnfitMachine(std::format(
      "command: {} has no program {} that can be run; {}", HostName(), Quoted(name),
      is_path ? "check the path and its mode"
              : "give its full path, or put it on the worker's PATH, which is " + search));
}

}  // namespace

std::string SearchPath() { return GetEnv("PATH").value_or("/usr/local/bin:/usr/bin:/bin"); }

void UserProgram::PrepareParent() {
  // We must outlive the worker by a moment, to end them all when its socket closes.
  prctl(PR_SET_PDEATHSIG, 0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Handlers, since a child would inherit SIG_IGN. SIGIO comes from the leases on saved files.
  for (const int number : {SIGTERM, SIGIO}) Check(std::signal(number, [](int) {}) != SIG_ERR);
}

UserProgram::UserProgram(std::vector<std::string> words, const fs::path& folder,
                         const std::map<std::string, std::string>& variables) {
  words.at(0) = FindProgram(words.at(0), folder, variables);
  pid_ =
      Spawn({.arguments = words, .own_session = false, .variables = variables, .folder = folder});
}

std::optional<int> UserProgram::Poll() {
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
    // One that the signal itself ended saved nothing, and is reaped in no particular order.
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGTERM)
      orderly_ =
          WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == 128 + SIGTERM);
    if (ended == pid_) status_ = status;
  }
  all_ended_ = ended < 0 && errno == ECHILD;
  return status_;
}

bool UserProgram::Terminate(std::chrono::seconds patience) {
  if (!status_) orderly_ = false;
  for (const pid_t pid : Descendants()) kill(pid, SIGTERM);
  for (const auto end = Clock::now() + patience; !all_ended_ && Clock::now() < end; Poll())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return all_ended_ && orderly_;
}

}  // namespace muster
