#include "worker/agent/interfaces.h"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/address.h"

namespace muster {
namespace {

struct Interface {
  std::string name;
  std::string address;
};

// One for each address, IPv4 first.
std::vector<Interface> ListInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) FailSystem("list", "the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      std::array<char, NI_MAXHOST> host{};
      const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == family &&
          getnameinfo(each->ifa_addr, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) ==
              0)
        interfaces.push_back({each->ifa_name, host.data()});
    }
  }
  return interfaces;
}

}  // namespace

std::string AddressOfInterface(const std::string& name) {
  std::vector<std::string> others;
  for (const Interface& each : ListInterfaces()) {
    if (each.name == name) return each.address;
    others.push_back(std::format("{} ({})", each.name, each.address));
  }
  FailInvalid("--interface: no {} has an address here; choose one of {}", Quoted(name),
              Join(others));
}

void ChooseInterface(const std::string& name, const std::string& host) {
  // To NCCL a name is a prefix, unless it follows "=".
  if (!name.empty()) {
    setenv("GLOO_SOCKET_IFNAME", name.c_str(), /*overwrite=*/1);
    setenv("NCCL_SOCKET_IFNAME", ("=" + name).c_str(), /*overwrite=*/1);
    return;
  }
  const std::vector<Interface> all = ListInterfaces();
  const auto own = std::ranges::find(all, LocalHostToward({host}), &Interface::address);
  if (own == all.end()) return;
  setenv("NCCL_SOCKET_IFNAME", ("=" + own->name).c_str(), /*overwrite=*/0);
  setenv("MUSTER_INTERFACE", own->name.c_str(), /*overwrite=*/1);  // For commands' Gloo.
}

}  // namespace muster
