#include "worker/trainer/parallel/store_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace muster {
namespace {

int ListenOn(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0)
    throw std::runtime_error("can't look up " + host + ", where the ranks are to meet");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const int listener = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0) continue;
    const int yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener, each->ai_addr, each->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0)
      return listener;
    close(listener);
  }
  throw std::runtime_error(
      "can't listen on " + host + ":" + std::to_string(port) +
      " for the other ranks: the port is taken, or the address isn't this machine's");
}

// The user's program shares the store.
std::string KeyOfRound(int64_t round, int rank) {
  return "muster/" + std::to_string(round) + "/" + std::to_string(rank);
}

}  // namespace

StoreServer ServeStore(const std::string& host, int port) {
  const int listener = ListenOn(host, port);
  sockaddr_in6 bound{};  // The port is at the same place in either family's.
  socklen_t size = sizeof bound;
  getsockname(listener, reinterpret_cast<sockaddr*>(&bound), &size);
  const c10d::TCPStoreOptions options{.port = ntohs(bound.sin6_port),
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .masterListenFd = listener};
  return {options.port, std::make_shared<c10::intrusive_ptr<c10d::TCPStore>>(
                            c10::make_intrusive<c10d::TCPStore>(host, options))};
}

struct StoreRounds::Client {
  c10::intrusive_ptr<c10d::TCPStore> store;
};

StoreRounds::StoreRounds(const std::string& host, int port, int rank, int size)
    : client_(std::make_shared<Client>()), rank_(rank), size_(size) {
  const c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(port), .waitWorkers = false};
  client_->store = c10::make_intrusive<c10d::TCPStore>(host, options);
}

void StoreRounds::Offer(const std::vector<uint8_t>& message) {
  try {
    client_->store->set(KeyOfRound(++round_, rank_), message);
    // All have begun the last round, so they have read the one before it.
    if (round_ > 2) client_->store->deleteKey(KeyOfRound(round_ - 2, rank_));
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

std::optional<std::vector<std::vector<uint8_t>>> StoreRounds::Collect() {
  std::vector<std::string> keys(size_);
  for (int rank = 0; rank < size_; ++rank) keys[rank] = KeyOfRound(round_, rank);
  try {
    if (!client_->store->check(keys)) return std::nullopt;
    return client_->store->multiGet(keys);
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace muster
