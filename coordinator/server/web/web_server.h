#pragma once

#include <memory>
#include <thread>

#include "coordinator/server/engine.h"
#include "coordinator/server/keyring.h"
#include "coordinator/server/web/node_history.h"

namespace httplib {
class Server;
}

namespace muster {

// Serves the web page and /metrics until destroyed: by HTTP on loopback, and by HTTPS elsewhere.
class WebServer {
 public:
  // With `any_port`, takes a free port if the address's own is taken.
  WebServer(Address address, bool any_port, const KeyPair& keys, Engine& engine,
            const BlobStore& blobs, Keyring& keyring);
  ~WebServer();

  const Address& address() const { return address_; }

 private:
  Address address_;
  NodeHistory history_;
  std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace muster
