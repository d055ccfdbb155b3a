#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/os/files.h"

namespace muster {

struct SpawnOptions {
  std::vector<std::string> arguments;            // The first is the program's path.
  std::vector<std::pair<int, int>> descriptors;  // Ours, and the number that it has in the child.
  // A daemon outlives us. Any other child is killed when the thread that started it ends.
  bool daemon = false;
  bool own_session = true;                       // Otherwise a signal to our group reaches it too.
  std::map<std::string, std::string> variables;  // Added to ours.
  fs::path folder;                               // Its working folder, if not ours.
};

// Starts a process with no standard input and none of our other files.
pid_t Spawn(const SpawnOptions& options);
// Waits for a child and returns its wait status.
int Reap(pid_t pid);
// "exited with code 1", "was killed by SIGKILL".
std::string DescribeExit(int status);
// Another of Muster's programs, from the folder of the running one.
fs::path SiblingProgram(const std::string& name);

// What /proc says of a process. `state` is 0 if there is none.
struct ProcessInfo {
  char state = 0;
  std::string start_time;  // With the pid, tells it from a later process of the same number.
  pid_t parent = 0;
};
ProcessInfo InspectProcess(pid_t pid);
// Our children, theirs and so on, whatever group or session they have moved to. Leaves out the
// `spared` children, with theirs. Only a subreaper keeps the orphans among them.
std::vector<pid_t> Descendants(const std::set<pid_t>& spared = {});
// Sends them SIGKILL, and reaps those that are ours to reap. Returns false once none was left.
bool KillDescendants(const std::set<pid_t>& spared = {});

// Equal for all processes on one machine.
std::string MachineId();
std::string HostName();
// Cores that this process may use.
int UsableCores();

}  // namespace muster
