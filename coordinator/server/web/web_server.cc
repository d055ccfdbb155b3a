#include "coordinator/server/web/web_server.h"

#include <httplib.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/report/layout.h"
#include "common/rpc/wire.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr const char* kIndex =
#include "web/index.html.inc"
    ;
constexpr const char* kStyle =
#include "web/page.css.inc"
    ;
constexpr const char* kScript =
#include "web/page.js.inc"
    ;
constexpr const char* kCharts =
#include "web/charts.js.inc"
    ;
constexpr const char* kJavaScript = "text/javascript; charset=utf-8";
constexpr const char* kJson = "application/json";
constexpr const char* kHtml = "text/html; charset=utf-8";
constexpr const char* kPlain = "text/plain; version=0.0.4; charset=utf-8";

Query QueryOf(const httplib::Request& request) {
  return Query({request.params.begin(), request.params.end()});
}

using Render = std::function<std::string(const httplib::Request&)>;

std::unique_ptr<httplib::Server> NewServer(const Address& address, const KeyPair& keys) {
  if (address.IsLoopback()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(
      httplib::SSLServer::PemMemory{keys.certificate.data(), keys.certificate.size(),
                                    keys.private_key.data(), keys.private_key.size()});
}

// The token is a header and never a cookie, so no other site can make a browser send it.
httplib::Server::Handler Guarded(Keyring& keyring, const char* type, const Render& render) {
  return [&keyring, type, render](const httplib::Request& request, httplib::Response& response) {
    const grpc::Status verdict =
        keyring.Judge(BearerToken(request.get_header_value("Authorization")), Keyring::kPeople);
    if (!verdict.ok()) {
      const grpc::StatusCode code = verdict.error_code();
      response.status = code == grpc::RESOURCE_EXHAUSTED ? 429
                        : code == grpc::UNAVAILABLE      ? 503
                                                         : 401;
      response.set_header("WWW-Authenticate", "Bearer");
      response.set_content(
          response.status == 401
              ? "This needs a token. Run `jobctl web`, and open the link that it prints."
              : verdict.error_message(),
          kPlain);
      return;
    }
    try {
      response.set_content(render(request), type);
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      response.status = ours == nullptr                        ? 500
                        : ours->kind() == ErrorKind::kNotFound ? 404
                        : ours->kind() == ErrorKind::kInvalid  ? 400
                                                               : 500;
      response.set_content(Printable(error.what()), kPlain);
    }
  };
}

void Configure(httplib::Server& server) {
  server.set_default_headers(
      {{"Content-Security-Policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data: blob:; "
        "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action "
        "'none'"},
       {"X-Content-Type-Options", "nosniff"},
       {"Referrer-Policy", "no-referrer"},
       {"Cache-Control", "no-store"}});
  server.set_payload_max_length(0);
  // An idle connection holds a thread, and would hold up a shutdown.
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(2);
  // By default it would quietly share the port with another server.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
}

}  // namespace

WebServer::WebServer(Address address, bool any_port, const KeyPair& keys, Engine& engine,
                     const BlobStore& blobs, Keyring& keyring)
    : address_(std::move(address)), history_(engine), server_(NewServer(address_, keys)) {
  Configure(*server_);
  const auto serve = [&](const std::string& path, const std::string& text, const char* type) {
    server_->Get(path, [text, type](const httplib::Request&, httplib::Response& response) {
      response.set_content(text, type);
    });
  };
  serve("/", kIndex, kHtml);
  serve("/page.css", std::format("{}{}", ChartStyle(), kStyle), "text/css; charset=utf-8");
  serve("/page.js", kScript, kJavaScript);
  serve("/charts.js", kCharts, kJavaScript);
  server_->Get("/plotly.js", [](const httplib::Request&, httplib::Response& response) {
    response.headers.erase("Cache-Control");
    response.set_header("Cache-Control", "max-age=86400");
    response.set_content(PlotlyScript().data(), PlotlyScript().size(), kJavaScript);
  });
  using Request = const httplib::Request&;
  const auto guard = [&](const std::string& path, const char* type, const Render& render) {
    server_->Get(path, Guarded(keyring, type, render));
  };
  guard("/view", kHtml, [&](Request request) { return ClusterPage(engine, QueryOf(request)); });
  guard("/view/compare", kHtml,
        [&](Request request) { return ComparePage(engine, QueryOf(request)); });
  guard("/view/nodes", kHtml, [&](Request request) { return NodePage(engine, QueryOf(request)); });
  guard("/view/:job", kHtml, [&](Request request) {
    return JobPage(engine, blobs, ParseCount(request.path_params.at("job")).value_or(0),
                   QueryOf(request));
  });
  guard("/series/jobs", kJson,
        [&](Request request) { return JobSeries(engine, QueryOf(request)).dump(); });
  guard("/series/nodes", kJson,
        [this](Request request) { return history_.Charts(QueryOf(request).Get("node")).dump(); });
  guard("/metrics", kPlain, [&](Request) { return PrometheusText(engine); });

  if (address_.port == 0 || !server_->bind_to_port(address_.host, address_.port)) {
    server_->stop();  // Or it would refuse a second try.
    const int port = any_port ? server_->bind_to_any_port(address_.host) : -1;
    if (port < 0)
      Fail(ErrorKind::kRefused,
           "can't serve the web page on {}: the port is taken, or the address isn't this "
           "machine's; choose another with --web",
           address_.ToString());
    address_.port = port;
  }
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
}

WebServer::~WebServer() { server_->stop(); }

}  // namespace muster
