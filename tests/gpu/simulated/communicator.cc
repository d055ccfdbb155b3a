#include "tests/gpu/simulated/communicator.h"

#include <c10/util/BFloat16.h>

#include <array>
#include <cstring>
#include <format>
#include <mutex>
#include <utility>

namespace muster::simulated {
namespace {

std::mutex last_error_mutex;
std::string last_error;

template <typename Number>
void AddAs(Bytes sum, const std::string& other) {
  auto* to = reinterpret_cast<Number*>(sum.data());
  const auto* from = reinterpret_cast<const Number*>(other.data());
  for (size_t i = 0; i < sum.size() / sizeof(Number); ++i) to[i] += from[i];
}

void Copy(Bytes from, Bytes to) {
  if (from.data() != to.data()) std::memmove(to.data(), from.data(), from.size());
}

std::string Variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : value;
}

}  // namespace

std::string LastNcclError() {
  const std::scoped_lock lock(last_error_mutex);
  return last_error;
}

ncclResult_t Communicator::Submit(std::function<void()> job) {
  if (const ncclResult_t state = State(); state != ncclSuccess) {
    if (state == ncclInProgress) Misuse("a communicator was used while it was still in progress");
    return state;
  }
  if (blocking_) {
    job();
    return error_;
  }
  if (job_.joinable()) job_.join();
  in_progress_ = true;
  job_ = std::thread([this, job = std::move(job)] {
    job();
    in_progress_ = false;
  });
  return ncclInProgress;
}

ncclResult_t Communicator::State() {
  if (in_progress_) return ncclInProgress;
  if (data_.LostASend()) Succeeded(Wires::Outcome::kPeerGone);
  return error_;
}

void Communicator::Fail(ncclResult_t error, const std::string& cause) {
  const std::scoped_lock lock(last_error_mutex);
  last_error = cause;
  error_ = error;
}

bool Communicator::Succeeded(Wires::Outcome outcome) {
  if (outcome == Wires::Outcome::kPeerGone)
    Fail(ncclRemoteError, "socketProgress: Connection closed by remote peer");
  return outcome == Wires::Outcome::kDone;
}

void Communicator::Join(const std::string& name) {
  PassPoint();
  if (!Succeeded(control_.Connect(name + "-control", rank, size))) return;
  PassPoint();
  if (!Succeeded(data_.Connect(name + "-data", rank, size))) return;
  // Ranks may share a card only by each claiming a host of its own.
  std::vector<std::array<char, 256>> cards(size);
  std::format("{} {}", Variable("NCCL_HOSTID", ""), Variable("CUDA_VISIBLE_DEVICES", "0"))
      .copy(cards[rank].data(), cards[rank].size());
  std::vector<Move> moves;
  for (int distance = 1; distance < size; ++distance) {
    const int peer = Neighbour(distance);
    moves.insert(moves.end(),
                 {{Move::kSend, peer, cards[rank]}, {Move::kReceive, peer, cards[peer]}});
  }
  if (!Succeeded(control_.Carry(moves))) return;
  if (std::set(cards.begin(), cards.end()).size() < cards.size())
    return Fail(ncclInvalidUsage, "Duplicate GPU detected : two ranks are both on CUDA device 0");
  if (Setting("NCCL_RUNTIME_CONNECT", 1) == 0) ConnectRing();
}

bool Communicator::Greet(const std::set<int>& peers) {
  char word = 0;
  std::vector<Move> moves;
  for (const int peer : peers) {
    if (peer != rank)
      moves.insert(moves.end(),
                   {{Move::kSend, peer, {&word, 1}}, {Move::kReceive, peer, {&word, 1}}});
  }
  if (moves.empty()) return true;
  PassPoint();
  WaitForCard(/*hidden=*/true);  // It allocates pinned buffers.
  return Succeeded(control_.Carry(moves));
}

bool Communicator::ConnectRing() {
  return std::exchange(has_ring_, true) || Greet({Neighbour(-1), Neighbour(1)});
}

bool Communicator::ConnectPeers(const std::vector<Move>& moves) {
  std::set<int> peers;
  for (const Move& move : moves) {
    if (connected_.emplace(move.peer, move.way).second) peers.insert(move.peer);
  }
  return Greet(peers);
}

void Communicator::Carry(const std::vector<Move>& moves) {
  for (const Move& move : moves) {
    if (move.way == Move::kSend) TheCounts().bytes_sent += std::ssize(move.bytes);
  }
  PassPoint();
  if (Succeeded(data_.Carry(moves))) return;
  while (!aborted_) std::this_thread::sleep_for(std::chrono::microseconds(500));
}

// Round a ring: first each rank comes to hold the sum of one part, and then those are passed on.
void Communicator::AllReduce(Bytes own, Bytes sum, ncclDataType_t type) {
  Copy(own, sum);
  const auto part = [&](int distance) {
    const auto edge = [&](int i) { return i == size ? sum.size() : sum.size() / 8 * i / size * 8; };
    const int i = Neighbour(distance);
    return sum.subspan(edge(i), edge(i + 1) - edge(i));
  };
  for (int round = 0; round < size - 1; ++round) {
    const Bytes partial = part(-round - 1);
    std::string other(partial.size(), 0);
    Carry({{Move::kSend, Neighbour(1), part(-round)}, {Move::kReceive, Neighbour(-1), other}});
    if (type == ncclFloat32) AddAs<float>(partial, other);
    if (type == ncclFloat64) AddAs<double>(partial, other);
    if (type == ncclInt32) AddAs<uint32_t>(partial, other);
    if (type == ncclBfloat16) AddAs<c10::BFloat16>(partial, other);
  }
  for (int round = 0; round < size - 1; ++round)
    Carry({{Move::kSend, Neighbour(1), part(1 - round)},
           {Move::kReceive, Neighbour(-1), part(-round)}});
}

void Communicator::AllGather(Bytes own, Bytes all) {
  const auto part = [&](int distance) {
    return all.subspan(Neighbour(distance) * own.size(), own.size());
  };
  Copy(own, part(0));
  for (int round = 0; round < size - 1; ++round)
    Carry({{Move::kSend, Neighbour(1), part(-round)},
           {Move::kReceive, Neighbour(-1), part(-round - 1)}});
}

// Along a chain from the root.
void Communicator::Broadcast(Bytes own, Bytes copy, int root) {
  if (rank == root) {
    Copy(own, copy);
  } else {
    SendAndReceive({{Move::kReceive, Neighbour(-1), copy}});
  }
  if (Neighbour(1) != root) SendAndReceive({{Move::kSend, Neighbour(1), copy}});
}

// A real send may be buffered if it is small. This one always waits until its receiver is there, so
// that a tiny model shows what a large one would.
void Communicator::SendAndReceive(const std::vector<Move>& moves) {
  std::vector<Move> greetings;
  std::vector<Move> messages;
  std::array<Bytes, 2> local;
  for (const Move& move : moves) {
    if (move.peer == rank) {
      local.at(move.way) = move.bytes;
      continue;
    }
    greetings.push_back({move.way == Move::kSend ? Move::kReceive : Move::kSend, move.peer, {}});
    messages.push_back(move);
  }
  if (local[0].size() != local[1].size()) Misuse("a rank's send to itself has no equal receive");
  Copy(local[Move::kSend], local[Move::kReceive]);
  Carry(greetings);
  Carry(messages);
}

void Communicator::Stop(bool abort) {
  aborted_ = abort;
  if (job_.joinable()) job_.join();
}

void Communicator::Release() {
  WaitForCard(/*hidden=*/false);
  control_.Close();
  data_.Close();
}

}  // namespace muster::simulated
