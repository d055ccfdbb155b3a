#include "coordinator/server/webhook.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <spdlog/spdlog.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/hub/http.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

bool IsStale(const v1::Event& event) {
  return std::chrono::milliseconds(UnixMilliseconds() - event.time()) > 24h;
}

// Chat services show `text` as markup, in which a job's name could otherwise ping a whole channel.
std::string ForChat(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"@", "@\u200b"}});
}

}  // namespace

Webhook::Webhook(Engine& engine, std::string url, const fs::path& state_folder)
    : engine_(engine), url_(std::move(url)), cursor_(state_folder / "webhook.cursor") {
  if (url_.empty()) {
    fs::remove(cursor_);
    return;
  }
  if (const std::string origin = OriginOf(url_);
      !origin.starts_with("http://") && !origin.starts_with("https://"))
    FailInvalid("--webhook must be an address that starts with https:// or http://");
  int64_t last = 0;
  engine_.Read([&](const core::Cluster&, Database& database) { last = database.LastEventId(); });
  if (fs::exists(cursor_)) last = std::min(last, ParseCount(ReadFile(cursor_)).value_or(last));
  WriteFileAtomically(cursor_, std::to_string(last));
  thread_ = std::jthread([this, last](const std::stop_token& stop) { Run(last, stop); });
}

std::string Webhook::LastError() const {
  const std::scoped_lock lock(mutex_);
  return error_;
}

void Webhook::Run(int64_t last, const std::stop_token& stop) {
  while (SleepFor(200ms, stop)) {
    try {
      std::vector<v1::Event> events;
      engine_.Read([&](const core::Cluster&, Database& database) {
        events = database.EventsOfAllAfter(last);
      });
      for (const v1::Event& event : events) {
        const std::string body = BodyOf(event);
        for (Clock::duration pause = 1s; !body.empty() && !IsStale(event) && !Post(body, stop);
             pause = std::min<Clock::duration>(2 * pause, 1min)) {
          if (!SleepFor(pause, stop)) return;
        }
        last = event.id();
        if (!body.empty()) WriteFileAtomically(cursor_, std::to_string(last));
      }
    } catch (const std::runtime_error& error) {
      spdlog::warn("the webhook is behind: {}", error.what());
      SleepFor(10s, stop);
    }
  }
}

std::string Webhook::BodyOf(const v1::Event& event) {
  static const std::set<std::string> kKinds = {"succeeded", "failed", "cancelled", "time_limit",
                                               "lost"};
  if (!kKinds.contains(event.kind())) return "";
  v1::Job job;
  engine_.Read([&](const core::Cluster& cluster, Database&) {
    if (cluster.Has(event.job())) job = cluster.Job(event.job());
  });
  if (event.time() < job.restore_time()) return "";  // It came with a backup.
  Json body = {{"id", event.id()},
               {"event", event.kind()},
               {"time", static_cast<double>(event.time()) / 1000},
               {"message", event.message()},
               {"by", event.by().empty() ? Json() : Json(event.by())},
               {"job", nullptr},
               {"node", nullptr}};
  if (event.job() == 0) {
    if (!event.nodes().empty()) body["node"] = event.nodes(0);
    body["text"] = ForChat("a node is lost: " + event.message());
  } else {
    body["job"] = {
        {"id", event.job()},
        {"name", job.spec().name()},
        {"owner", job.owner().empty() ? Json() : Json(job.owner())},
        {"state", event.kind() == "time_limit" ? "PAUSED" : absl::AsciiStrToUpper(event.kind())},
        {"step", event.step()}};
    const std::string what = event.kind() == "time_limit" ? "" : event.kind() + ": ";
    body["text"] = ForChat(std::format("job {} ({}) {}{}", event.job(), job.spec().name(),
                                       event.message().starts_with(event.kind()) ? "" : what,
                                       event.message()));
  }
  return body.dump();
}

bool Webhook::Post(const std::string& body, const std::stop_token& stop) {
  int status = 0;
  std::string problem;
  try {
    status = HttpPostJson({.url = url_, .stop = stop}, body).status;
    if (status / 100 != 2)
      problem = std::format("{} answered with HTTP {}", OriginOf(url_), status);
  } catch (const Error& error) {
    problem = std::format("{}: {}", OriginOf(url_), error.what());
  }
  const std::scoped_lock lock(mutex_);
  if (!problem.empty() && problem != error_ && !stop.stop_requested())
    spdlog::warn("the webhook failed: {}", problem);
  error_ = Printable(problem);
  // A receiver that refuses one message would otherwise hold back all the later ones.
  return status != 0 && status < 500 && status != 408 && status != 429;
}

}  // namespace muster
