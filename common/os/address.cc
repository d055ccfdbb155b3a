#include "common/os/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster {

Address Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::string_view digits = colon == text.npos ? "" : text.substr(colon + 1);
  int port = -1;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (host.empty() || parsed.ptr != digits.data() + digits.size() || port < 0 || port > 65535) {
    FailInvalid("{} is not an address; write HOST:PORT, as in 127.0.0.1:7470", Quoted(text));
  }
  return {std::string(host), port};
}

std::string Address::ToString() const {
  return host.find(':') == host.npos ? std::format("{}:{}", host, port)
                                     : std::format("[{}]:{}", host, port);
}

std::optional<S3Address> ParseS3Address(std::string_view text) {
  // With a slash too few it would be taken for a folder on this machine.
  if (Lower(text.substr(0, 3)) != "s3:") return std::nullopt;
  std::vector<std::string> parts = Split(text.substr(3), "/");
  std::erase(parts, "");
  const auto is_step = [](const std::string& part) { return part == "." || part == ".."; };
  // The text isn't shown, since it may hold a key.
  if (!text.substr(3).starts_with("//") || parts.empty() ||
      parts[0].find_first_of("@:") != std::string::npos || text.find('?') != text.npos ||
      std::ranges::any_of(parts, is_step)) {
    FailInvalid(
        "an s3:// address must be s3://BUCKET/FOLDER and no more; give the keys and the server in "
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL");
  }
  return S3Address{parts[0], Join(std::vector(parts.begin() + 1, parts.end()), "/")};
}

std::string LocalHostToward(const Address& peer) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(peer.host.c_str(), "9", &hints, &found); code != 0) {
    Fail(ErrorKind::kUnreachable, "can't look up {}: {}", peer.host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    // Connecting a datagram socket only picks a route.
    const File probe(socket(candidate->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    sockaddr_storage local{};
    socklen_t size = sizeof local;
    auto* generic = reinterpret_cast<sockaddr*>(&local);
    std::array<char, NI_MAXHOST> host{};
    if (connect(probe.descriptor(), candidate->ai_addr, candidate->ai_addrlen) == 0 &&
        getsockname(probe.descriptor(), generic, &size) == 0 &&
        getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return host.data();
    }
  }
  Fail(ErrorKind::kUnreachable, "this machine has no route to {}", peer.host);
}

}  // namespace muster
