#include "worker/agent/trainer_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/program.h"
#include "common/os/process.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

std::pair<File, File> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) FailSystem("make", "a pipe");
  return {File(ends[0], "a trainer's output"), File(ends[1], "a trainer's output")};
}

std::pair<File, File> MakeSocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    FailSystem("make", "a socket pair");
  // A trainer that freezes in the middle of a message must not take its worker with it.
  const timeval limit{.tv_sec = 30};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(ends[0], SOL_SOCKET, option, &limit, sizeof limit);
  return {File(ends[0], "a trainer's socket"), File(ends[1], "a trainer's socket")};
}

// The worker adopts whatever a dead trainer leaves, so any child of its that is no trainer is a
// command's process that has outlived its rank.
class Children {
 public:
  Children() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

  pid_t Start(const SpawnOptions& options) {
    const std::scoped_lock lock(mutex_);
    return *trainers_.insert(Spawn(options));
  }

  void Forget(pid_t reaped) {
    const std::scoped_lock lock(mutex_);
    trainers_.erase(trainers_.find(reaped));
  }

  // Returns false once none was left.
  bool KillOrphans() {
    const std::scoped_lock lock(mutex_);
    return KillDescendants({trainers_.begin(), trainers_.end()});
  }

 private:
  std::mutex mutex_;
  std::multiset<pid_t> trainers_;  // A reaped one's number may be given out before it is forgotten.
};

Children& Family() {
  static Children children;
  return children;
}

// A process that is already exiting keeps its own status. It leads a group, with any children.
int KillAndReap(pid_t trainer) {
  kill(-trainer, SIGKILL);
  kill(trainer, SIGKILL);
  const int status = Reap(trainer);
  Family().Forget(trainer);
  return status;
}

}  // namespace

v1::Devices AskForDevices(const fs::path& program) {
  auto [output, theirs] = MakePipe();
  const pid_t pid = Spawn({{program, "devices"}, {{theirs.descriptor(), STDOUT_FILENO}}});
  theirs = File();
  std::string text;
  std::array<char, 4096> buffer{};
  for (auto bytes = output.Read(buffer); !bytes.empty(); bytes = output.Read(buffer)) text += bytes;
  if (const int status = Reap(pid); status != 0) {
    Fail(ErrorKind::kRefused, "`{} devices` {}; build it again", program.string(),
         DescribeExit(status));
  }
  v1::Devices devices;
  MessageFromJson(text, program.string(), devices);
  if (devices.protocol() != kProtocol) {
    Fail(ErrorKind::kRefused, "{} speaks protocol {} and this worker {}; upgrade {}",
         program.string(), devices.protocol(), kProtocol,
         devices.protocol() < kProtocol ? "muster-trainer" : "muster-worker");
  }
  return devices;
}

TrainerProcess::Started::Started(const fs::path& program) {
  auto [socket, their_socket] = MakeSocketPair();
  auto [output, their_output] = MakePipe();
  pid_ = Family().Start({{program, "rank"},
                         {{their_output.descriptor(), STDOUT_FILENO},
                          {their_output.descriptor(), STDERR_FILENO},
                          {their_socket.descriptor(), kTrainerSocket}}});
  socket_ = std::move(socket);
  output_ = std::move(output);
}

TrainerProcess::Started& TrainerProcess::Started::operator=(Started&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(socket_, other.socket_);
  std::swap(output_, other.output_);
  return *this;
}

TrainerProcess::Started::~Started() {
  if (pid_ != 0) KillAndReap(pid_);
}

TrainerProcess::TrainerProcess(Started started, const v1::TrainerSetup& setup, Listener listener)
    : listener_(std::move(listener)),
      is_command_(setup.launch().inputs().has_folder()),
      socket_(std::make_unique<MessageSocket>(std::move(started.socket_))),
      output_(std::move(started.output_)),
      pid_(std::exchange(started.pid_, 0)),
      lines_(SecretFilter(setup.launch()), listener_.on_line) {
  fcntl(output_.descriptor(), F_SETFL, O_NONBLOCK);
  socket_->Send(setup);
}

TrainerProcess::~TrainerProcess() {
  if (pid_ != 0) End();
}

void TrainerProcess::Send(const v1::Directive& directive) { socket_->Send(directive); }

std::optional<std::string> TrainerProcess::Poll(const File& wakeup) {
  std::array<pollfd, 3> watched = {{{socket_->descriptor(), POLLIN},
                                    {output_.descriptor(), POLLIN},
                                    {wakeup.descriptor(), POLLIN}}};
  if (poll(watched.data(), watched.size(), 200) < 0) return std::nullopt;
  // Time in which the worker stood still too, as in a suspended machine, isn't the trainer's.
  if (const auto now = Clock::now(); now - std::exchange(last_poll_, now) > 2s) last_message_ = now;
  if (watched[1].revents != 0) ReadOutput();
  lines_.ShowBar(Clock::now());
  if (watched[0].revents == 0) {
    auto verdict = CheckSilence();
    if (verdict) End();
    return verdict;
  }
  v1::TrainerMessage message;
  if (!socket_->Receive(message)) return DescribeExit(End());
  last_message_ = Clock::now();
  has_spoken_ = true;
  // What it printed before it finished must be in the log by the time that the job has ended.
  for (int reads = 0; message.entry().has_result() && reads < 256 && ReadOutput();) ++reads;
  if (message.entry().has_result()) lines_.Flush();
  listener_.on_message(message);
  return std::nullopt;
}

bool TrainerProcess::ReadOutput() {
  std::array<char, 4096> buffer{};
  const ssize_t count = read(output_.descriptor(), buffer.data(), buffer.size());
  if (count <= 0) return false;
  lines_.Add({buffer.data(), static_cast<size_t>(count)});
  if (listener_.on_output) listener_.on_output();
  return true;
}

std::optional<std::string> TrainerProcess::CheckSilence() const {
  // A trainer speaks twice a second from a thread that does nothing else. One that isn't stopped
  // gets far longer, since it may only be swapping, or loading its libraries from a slow disk.
  const auto silence = Clock::now() - last_message_;
  if (silence > 2s && InspectProcess(pid_).state == 'T') return "was frozen by a stop signal";
  if (silence > (has_spoken_ ? 30s : 300s))
    return "showed no sign of life for " + FormatDuration(silence);
  return std::nullopt;
}

int TrainerProcess::End() {
  const int status = KillAndReap(std::exchange(pid_, 0));
  // One that is stuck in a driver may never go, and another rank's must not hold this slot for
  // ever.
  for (const auto end = Clock::now() + 30s;
       is_command_ && Family().KillOrphans() && Clock::now() < end;)
    std::this_thread::sleep_for(2ms);
  while (ReadOutput()) {
  }
  lines_.Flush();
  return status;
}

}  // namespace muster
