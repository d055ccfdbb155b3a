#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/base/waiting.h"
#include "common/os/message_socket.h"
#include "proto/trainer.pb.h"
#include "worker/agent/output_lines.h"

namespace muster {

// Runs `muster-trainer devices`. Throws if it fails or speaks another protocol.
v1::Devices AskForDevices(const fs::path& program);

// A running `muster-trainer rank`. It dies with the thread that started it, however that ends.
class TrainerProcess {
 public:
  struct Listener {
    std::function<void(const v1::TrainerMessage&)> on_message;
    OutputLines::Sink on_line;
    std::function<void()> on_output;  // For any bytes, such as the redraws that make no line.
  };

  // A process that waits for its setup. It is killed unless a TrainerProcess takes it over.
  class Started {
   public:
    explicit Started(const fs::path& program);
    Started(Started&& other) noexcept { *this = std::move(other); }
    Started& operator=(Started&& other) noexcept;
    ~Started();
    pid_t pid() const { return pid_; }

   private:
    friend class TrainerProcess;
    pid_t pid_ = 0;
    File socket_, output_;
  };

  TrainerProcess(Started started, const v1::TrainerSetup& setup, Listener listener);
  TrainerProcess(const TrainerProcess&) = delete;
  TrainerProcess& operator=(const TrainerProcess&) = delete;
  ~TrainerProcess();

  pid_t pid() const { return pid_; }
  const std::deque<std::string>& LastLines() const { return lines_.tail(); }
  void Send(const v1::Directive& directive);
  // Passes on what the trainer has said, waiting a moment for it or for `wakeup` to be readable.
  // If the trainer has ended or is frozen, kills and reaps it and all that it started, and returns
  // what became of it.
  std::optional<std::string> Poll(const File& wakeup);

 private:
  bool ReadOutput();
  std::optional<std::string> CheckSilence() const;
  int End();

  Listener listener_;
  bool is_command_;
  std::unique_ptr<MessageSocket> socket_;
  File output_;
  pid_t pid_ = 0;
  OutputLines lines_;
  Clock::time_point last_message_ = Clock::now();
  Clock::time_point last_poll_ = Clock::now();
  bool has_spoken_ = false;
};

}  // namespace muster
