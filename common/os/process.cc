#include "common/os/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "common/base/error.h"

namespace muster {
namespace {

std::string FirstLine(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& added) {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!added.contains(variable.substr(0, variable.find('=')))) all.push_back(variable);
  }
  for (const auto& [name, value] : added) all.push_back(std::format("{}={}", name, value));
  return all;
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

pid_t Spawn(const SpawnOptions& options) {
  const std::string& program = options.arguments.at(0);
  if (access(program.c_str(), X_OK) != 0) FailSystem("run", program);
  // Between fork and exec only async-signal-safe calls are allowed, so prepare everything here.
  std::vector<std::string> arguments = options.arguments;
  std::vector<std::string> variables = EnvironmentWith(options.variables);
  const std::vector<char*> argv = PointersTo(arguments);
  const std::vector<char*> envp = PointersTo(variables);
  const File null("/dev/null", O_RDONLY);
  // Copies above the range of targets, so that placing one can't overwrite another.
  std::vector<std::pair<File, int>> moves;
  auto descriptors = options.descriptors;
  descriptors.emplace_back(null.descriptor(), STDIN_FILENO);
  moves.reserve(descriptors.size());
  for (const auto& [ours, theirs] : descriptors) {
    moves.emplace_back(File(fcntl(ours, F_DUPFD_CLOEXEC, 16), "descriptor"), theirs);
  }
  std::vector<int> inherited;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  const pid_t parent = getpid();

  const pid_t pid = fork();
  if (pid < 0) FailSystem("start", program);
  if (pid > 0) return pid;
  if (options.own_session) setsid();
  if (!options.folder.empty() && chdir(options.folder.c_str()) != 0) _exit(127);
  if (!options.daemon && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(127);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int descriptor : inherited) {
    if (descriptor > STDERR_FILENO) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  for (const auto& [file, theirs] : moves) dup2(file.descriptor(), theirs);
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

int Reap(pid_t pid) {
  int status = 0;
  Check(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid);
  return status;
}

std::string DescribeExit(int status) {
  if (WIFEXITED(status)) return std::format("exited with code {}", WEXITSTATUS(status));
  static const std::map<int, std::string> kNames = {
      {SIGKILL, "SIGKILL"}, {SIGTERM, "SIGTERM"}, {SIGSEGV, "SIGSEGV"}, {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"}};
  const auto name = kNames.find(WTERMSIG(status));
  return "was killed by " +
         (name == kNames.end() ? std::format("signal {}", WTERMSIG(status)) : name->second);
}

fs::path SiblingProgram(const std::string& name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

ProcessInfo InspectProcess(pid_t pid) {
  // The command's name may hold anything, so count fields from the bracket that closes it.
  const std::string line = FirstLine(std::format("/proc/{}/stat", pid));
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(rest), {}};
  constexpr size_t kStartTime = 19;
  if (fields.size() <= kStartTime) return {};
  return {fields[0][0], fields[kStartTime], std::stoi(fields[1])};
}

std::vector<pid_t> Descendants(const std::set<pid_t>& spared) {
  std::multimap<pid_t, pid_t> children;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(static_cast<unsigned char>(name[0])) == 0 || spared.contains(std::stoi(name)))
      continue;
    children.emplace(InspectProcess(std::stoi(name)).parent, std::stoi(name));
  }
  std::vector<pid_t> found = {getpid()};
  for (size_t next = 0; next < found.size(); ++next) {
    while (const auto child = children.extract(found[next])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

bool KillDescendants(const std::set<pid_t>& spared) {
  const std::vector<pid_t> found = Descendants(spared);
  for (const pid_t pid : found) kill(pid, SIGKILL);
  for (const pid_t pid : found) waitpid(pid, nullptr, WNOHANG);
  return !found.empty();
}

std::string MachineId() {
  // Not /etc/machine-id: machines cloned from one disk image share that.
  return FirstLine("/proc/sys/kernel/random/boot_id");
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace muster
