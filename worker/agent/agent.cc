#include "worker/agent/agent.h"

namespace muster {

void Agent::Obey(const v1::Orders& orders) {
  context_.journal.Acknowledge(orders.journal_ack());
  // Before any runner lets go of its shards.
  context_.cache.Hold({orders.hold().begin(), orders.hold().end()});
  const std::scoped_lock lock(mutex_);
  revision_ = orders.revision();
  auto previous = std::exchange(runners_, {});
  for (const v1::Assignment& assignment : orders.assignments()) {
    const Key key(assignment.job(), assignment.launch());
    if (const auto kept = previous.find(key);
        kept != previous.end() && kept->second->Runs(assignment)) {
      kept->second->Direct(assignment.placement());
      runners_.insert(previous.extract(kept));
    } else if (assignment.has_start()) {
      runners_[key] = std::make_unique<RankRunner>(context_, assignment);
    }
  }
  for (auto& [key, runner] : previous) {
    runner->Stop();
    stopping_.push_back(std::move(runner));
  }
  std::erase_if(stopping_, [](const auto& runner) { return runner->done(); });
}

v1::Report Agent::NextReport() {
  v1::Report report;
  {
    const std::scoped_lock lock(mutex_);
    report.set_sequence(++report_sequence_);
    report.set_leaving(leaving_);
    for (const auto& [key, runner] : runners_) *report.add_ranks() = runner->Status();
  }
  // A new group must not form while steps of the last are still on their way: if this node then
  // died, no one else might have them.
  if (!context_.journal.Fill(report)) {
    for (v1::RankStatus& status : *report.mutable_ranks())
      status.mutable_progress()->clear_rendezvous();
  }
  context_.cache.FillHoldings(report);
  return report;
}

void Agent::BeginLeaving() {
  const std::scoped_lock lock(mutex_);
  leaving_ = true;
  context_.journal.Hurry();
}

int64_t Agent::Revision() const {
  const std::scoped_lock lock(mutex_);
  return revision_;
}

bool Agent::Idle() const {
  const std::scoped_lock lock(mutex_);
  return runners_.empty();
}

}  // namespace muster
