#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace muster {

struct HttpRequest {
  std::string url;
  std::string bearer_token;  // Never sent on to another host by a redirect.
  std::stop_token stop;
};

struct HttpResponse {
  int status = 0;
  std::string url;       // Where this reply came from, after any redirects.
  std::string redirect;  // The whole address of a redirect that wasn't followed, or empty.
  std::map<std::string, std::string> headers;  // Names in lower case.

  // Empty if absent.
  std::string Header(const std::string& name) const;
};

// All three throw kUnreachable if the connection fails, stalls or is stopped.

// Follows no redirect.
HttpResponse HttpHead(const HttpRequest& request);
// Follows redirects. `sink` gets a successful reply's bytes with their offset in the resource,
// which starts at 0 if the server ignores `offset`.
HttpResponse HttpGet(const HttpRequest& request, uint64_t offset,
                     const std::function<void(uint64_t, std::string_view)>& sink);

// Follows no redirect, ignores the reply's body, and gives up after 15 s.
HttpResponse HttpPostJson(const HttpRequest& request, const std::string& body);

// For one segment of a path.
std::string UrlEscape(std::string_view text);
// The scheme, host and port, as in https://huggingface.co. Empty if `url` isn't an address.
std::string OriginOf(const std::string& url);
// Reads a date such as `Wed, 21 Oct 2015 07:28:00 GMT`.
std::optional<std::chrono::sys_seconds> ParseHttpDate(const std::string& text);

}  // namespace muster
