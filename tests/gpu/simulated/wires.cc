#include "tests/gpu/simulated/wires.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <format>
#include <list>
#include <set>
#include <thread>
#include <utility>

namespace muster::simulated {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLongestKept = 1 << 16;

int64_t Now() { return std::chrono::steady_clock::now().time_since_epoch() / 1ms; }
int NewSocket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

// In the abstract namespace, so that no file is left behind.
bool Attach(decltype(connect) how, int socket, const std::string& name, int rank) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::format("{}-{}", name, rank).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return how(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

// A message is its length, and then its bytes.
struct Wires::Progress {
  Move move;
  uint64_t length = move.bytes.size();
  size_t done = 0;

  Bytes Next() {
    return done < sizeof length
               ? Bytes(reinterpret_cast<char*>(&length), sizeof length).subspan(done)
               : move.bytes.subspan(done - sizeof length);
  }
};

Wires::Outcome Wires::Connect(const std::string& name, int rank, int size) {
  wires_.resize(size);
  const int listener = NewSocket();
  if (!Attach(bind, listener, name, rank) || listen(listener, size) != 0)
    Misuse(std::format("two ranks of a communicator both have the number {}", rank));
  const auto until = [&](const auto& done) {
    while (!aborted_ && !done()) std::this_thread::sleep_for(500us);
    return !aborted_;
  };
  bool whole = true;
  for (int peer = 0; peer < rank; ++peer) {
    const int own = wires_[peer].socket = NewSocket();
    if (until([&] { return Attach(connect, own, name, peer); }))
      whole &= send(own, &rank, sizeof rank, MSG_NOSIGNAL) == sizeof rank;
  }
  for (int left = size - 1 - rank; left > 0 && whole; --left) {
    int own = -1;
    int peer = 0;
    ssize_t got = 0;
    until([&] {
      return (own = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;
    });
    until([&] { return (got = recv(own, &peer, sizeof peer, 0)) >= 0 || errno != EAGAIN; });
    whole = got == sizeof peer;
    if (whole) wires_.at(peer).socket = own;
  }
  close(listener);
  if (aborted_) return Outcome::kAborted;
  return whole ? Outcome::kDone : Outcome::kPeerGone;
}

bool Wires::Advance(Progress& progress) {
  Wire& wire = wires_.at(progress.move.peer);
  const bool sends = progress.move.way == Move::kSend;
  for (Bytes next = progress.Next(); !next.empty() && !(sends && wire.torn);
       next = progress.Next()) {
    const ssize_t moved = sends ? send(wire.socket, next.data(), next.size(), MSG_NOSIGNAL)
                                : recv(wire.socket, next.data(), next.size(), 0);
    if (moved <= 0) return moved < 0 && errno == EAGAIN;
    progress.done += moved;
    if (progress.done == sizeof progress.length && progress.length != progress.move.bytes.size())
      Misuse("two ranks are in different collectives");
  }
  return true;
}

Wires::Outcome Wires::Carry(const std::vector<Move>& moves) {
  std::list<Progress> open(moves.size());
  std::ranges::transform(moves, open.begin(), [](const Move& move) { return Progress{move}; });
  while (!open.empty()) {
    const bool aborted = aborted_;
    std::set<std::pair<int, Move::Way>> blocked;
    std::vector<pollfd> awaited;
    for (auto each = open.begin(); each != open.end();) {
      const auto [way, peer, bytes] = each->move;
      Wire& wire = wires_.at(peer);
      if (blocked.contains({peer, way})) {
        ++each;
        continue;
      }
      if (aborted && way == Move::kReceive) {
        wire.last_received.copy(bytes.data(), bytes.size());
      } else if (!Advance(*each)) {
        if (way == Move::kReceive) return Outcome::kPeerGone;
        if (send_lost_at_ == 0) send_lost_at_ = Now();
      } else if (each->Next().empty()) {
        if (way == Move::kReceive && bytes.size() <= kLongestKept)
          wire.last_received.assign(bytes.begin(), bytes.end());
      } else if (aborted) {
        wire.torn = true;
      } else {
        blocked.emplace(peer, way);
        awaited.push_back(
            {wire.socket, static_cast<int16_t>(way == Move::kSend ? POLLOUT : POLLIN)});
        ++each;
        continue;
      }
      each = open.erase(each);
    }
    if (!awaited.empty()) poll(awaited.data(), awaited.size(), 1);
  }
  return aborted_ ? Outcome::kAborted : Outcome::kDone;
}

bool Wires::LostASend() const { return send_lost_at_ != 0 && Now() > send_lost_at_ + 100; }

void Wires::Close() {
  for (const Wire& wire : std::exchange(wires_, {})) close(wire.socket);
}

}  // namespace muster::simulated
