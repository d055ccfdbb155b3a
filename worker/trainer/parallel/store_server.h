#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace muster {

// A c10d::TCPStore that others meet at, as torchrun's agent keeps one.
struct StoreServer {
  int port = 0;
  std::shared_ptr<void> life;
};

// Listens on that address alone, where c10d by itself would take them all. Port 0 picks one.
StoreServer ServeStore(const std::string& host, int port);

// Rounds in which each rank tells all the others something, through such a store. Its methods throw
// std::runtime_error once the store is gone.
class StoreRounds {
 public:
  StoreRounds(const std::string& host, int port, int rank, int size);

  // Begins the next round.
  void Offer(const std::vector<uint8_t>& message);
  // Ends it with every rank's message, or returns nothing at once if one is still missing.
  std::optional<std::vector<std::vector<uint8_t>>> Collect();

 private:
  struct Client;

  std::shared_ptr<Client> client_;
  int rank_;
  int size_;
  int64_t round_ = 0;
};

}  // namespace muster
