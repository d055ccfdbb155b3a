#include "common/hub/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <optional>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/cli/program.h"
#include "common/os/files.h"

namespace muster {
namespace {

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    Check(curl_ != nullptr);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_USERAGENT, std::format("muster/{}", Version()).c_str());
    Set(CURLOPT_ACCEPT_ENCODING, "identity");
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, 15L);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, 120L);
    Set(CURLOPT_NOPROGRESS, 0L);
    Set(CURLOPT_XFERINFODATA, this);
    Set(
        CURLOPT_XFERINFOFUNCTION, +[](void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
          return static_cast<Transfer*>(self)->request_.stop.stop_requested() ? 1 : 0;
        });
    if (!request.bearer_token.empty()) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
    UseSystemAuthoritiesIfMoved();
    // The library reads none of the variables that name a site's own authorities. The last wins.
    for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
      if (const auto bundle = GetEnv(name)) Set(CURLOPT_CAINFO, bundle->c_str());
    }
  }

  template <typename Value>
  void Set(CURLoption option, Value value) {
    Check(curl_easy_setopt(curl_.get(), option, value) == CURLE_OK);
  }

  int Status() const {
    long status = 0;  // NOLINT(google-runtime-int): libcurl's type.
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  HttpResponse Run(const std::function<void(std::string_view)>& sink) {
    sink_ = sink;
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
    const CURLcode code = curl_easy_perform(curl_.get());
    if (error_) std::rethrow_exception(error_);
    if (code != CURLE_OK) Fail(ErrorKind::kUnreachable, "{}", curl_easy_strerror(code));
    HttpResponse response{.status = Status(),
                          .url = Text(CURLINFO_EFFECTIVE_URL),
                          .redirect = Text(CURLINFO_REDIRECT_URL)};
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr) {
      response.headers[Lower(header->name)] = header->value;
    }
    return response;
  }

 private:
  std::string Text(CURLINFO what) const {
    const char* text = nullptr;
    curl_easy_getinfo(curl_.get(), what, &text);
    return text == nullptr ? "" : text;
  }

  // The library's own list is in the environment that it was installed in, which a package lacks.
  void UseSystemAuthoritiesIfMoved() {
    const char* own = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_CAINFO, &own);
    if (own != nullptr && access(own, R_OK) == 0) return;
    for (const char* path :
         {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt"}) {
      if (access(path, R_OK) == 0) Set(CURLOPT_CAINFO, path);
    }
  }

  // An exception must not unwind through libcurl.
  static size_t OnBody(char* data, size_t /*one*/, size_t size, void* pointer) {
    auto* self = static_cast<Transfer*>(pointer);
    try {
      self->sink_({data, size});
      return size;
    } catch (...) {
      self->error_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  const HttpRequest& request_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::function<void(std::string_view)> sink_;
  std::exception_ptr error_;
};

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpResponse HttpHead(const HttpRequest& request) {
  Transfer transfer(request);
  transfer.Set(CURLOPT_NOBODY, 1L);
  return transfer.Run([](std::string_view) {});
}

HttpResponse HttpGet(const HttpRequest& request, uint64_t offset,
                     const std::function<void(uint64_t, std::string_view)>& sink) {
  Transfer transfer(request);
  transfer.Set(CURLOPT_FOLLOWLOCATION, 1L);
  transfer.Set(CURLOPT_MAXREDIRS, 10L);
  if (offset > 0) transfer.Set(CURLOPT_RANGE, std::format("{}-", offset).c_str());
  uint64_t received = 0;
  return transfer.Run([&](std::string_view bytes) {
    const int status = transfer.Status();
    if (status != 200 && status != 206) return;
    sink((status == 206 ? offset : 0) + received, bytes);
    received += bytes.size();
  });
}

HttpResponse HttpPostJson(const HttpRequest& request, const std::string& body) {
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  Transfer transfer(request);
  transfer.Set(CURLOPT_HTTPHEADER, headers.get());
  transfer.Set(CURLOPT_POSTFIELDS, body.c_str());
  transfer.Set(CURLOPT_TIMEOUT, 15L);
  return transfer.Run([](std::string_view) {});
}

std::string UrlEscape(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  Check(escaped != nullptr);
  return escaped.get();
}

std::string OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_GUESS_SCHEME) != CURLUE_OK)
    return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return Lower(text == nullptr ? "" : text);
  };
  const std::string port = part(CURLUPART_PORT);
  return std::format("{}://{}{}{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     port.empty() ? "" : ":", port);
}

std::optional<std::chrono::sys_seconds> ParseHttpDate(const std::string& text) {
  const time_t seconds = curl_getdate(text.c_str(), nullptr);
  if (seconds < 0) return std::nullopt;
  return std::chrono::sys_seconds(std::chrono::seconds(seconds));
}

}  // namespace muster
