#include "worker/trainer/parallel/store.h"

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "worker/trainer/parallel/store_server.h"

namespace muster {
namespace {

// Gloo and NCCL meet with set, get and wait alone.
class RelayedStore final : public c10d::Store {
 public:
  explicit RelayedStore(std::shared_ptr<Rendezvous> keys) : keys_(std::move(keys)) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<RelayedStore>(keys_); }
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    keys_->Set(key, {value.begin(), value.end()});
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = keys_->Get(key);
    return {value.begin(), value.end()};
  }
  bool check(const std::vector<std::string>& keys) override {
    return std::ranges::all_of(keys, [&](const std::string& key) { return keys_->Has(key); });
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) keys_->Get(key);
  }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& /*timeout*/) override {
    wait(keys);
  }
  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { Unsupported(); }
  bool deleteKey(const std::string& /*key*/) override { Unsupported(); }
  int64_t getNumKeys() override { Unsupported(); }

 private:
  [[noreturn]] static void Unsupported() {
    throw std::logic_error("the relayed store only sets and gets keys");
  }

  std::shared_ptr<Rendezvous> keys_;
};

c10::intrusive_ptr<c10d::Store> MakeSharedStore(const RendezvousPoint& point) {
  const auto* tcp = std::get_if<TcpRendezvous>(&point);
  if (tcp == nullptr) return c10::make_intrusive<RelayedStore>(std::get<0>(point));
  if (tcp->serve) {
    // Never freed: peers may still be reading when this rank's own group has gone.
    static auto* const kServers = new std::vector<StoreServer>();
    if (std::ranges::count(*kServers, tcp->port, &StoreServer::port) == 0)
      kServers->push_back(ServeStore(tcp->host, tcp->port));
  }
  const c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(tcp->port),
                                      .timeout = kPeerTimeout};
  return c10::make_intrusive<c10d::PrefixStore>(
      tcp->prefix, c10::make_intrusive<c10d::TCPStore>(tcp->host, options));
}

}  // namespace

c10::intrusive_ptr<c10d::Store> MakeStore(const GroupOptions& group) {
  return c10::make_intrusive<c10d::PrefixStore>(group.name, MakeSharedStore(group.rendezvous));
}

}  // namespace muster
