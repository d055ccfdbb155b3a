#include "tests/simulation/world.h"

#include <iostream>

#include "common/job/job_file.h"
#include "tests/simulation/fake_training.h"

namespace muster::simulation {

using namespace std::chrono_literals;

World::World(uint64_t seed, const core::Settings& settings)
    : random(seed),
      settings_(settings),
      cluster_(std::in_place, core::StoredState(), now, settings) {}

void World::StartWorker(const std::string& name, int slots) {
  KillWorker(name);
  Node& node = nodes[name] = {.slots = slots};
  node.worker.emplace(name, slots, ++counter_);
}

void World::KillWorker(const std::string& name, bool closes_stream) {
  CloseStream(name, closes_stream);
  nodes[name].worker.reset();
}

void World::CrashCoordinator(core::Duration downtime) {
  cluster_.reset();
  restart_at_ = now.steady + downtime;
  for (auto& [name, node] : nodes) CloseStream(name, false);
}

void World::PutBack(const FakeDisk& copy, core::Duration downtime) {
  CrashCoordinator(downtime);
  disk.lost_blobs = std::exchange(disk, copy).lost_blobs;
}

std::string World::JoinAsClone(const std::string& name) {
  try {
    Apply(core::WorkerHello{FakeWorker(name, nodes[name].slots, ++counter_).hello});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

int64_t World::Submit(const std::vector<std::string>& overrides) {
  return SubmitSpec(
      ParseJob("{model: {from: m}, data: {train: t}, train: {steps: 50}}", "job", overrides).spec);
}

int64_t World::SubmitSpec(const v1::JobSpec& spec, const v1::JobInputs& inputs) {
  core::SubmitJob submit{spec, inputs};
  if (submit.spec.model().from() == "m") submit.inputs.add_model();
  submit.submission_id = std::to_string(++counter_);
  submit.spec.set_name("job-" + submit.submission_id);
  for (;; Tick()) {
    if (const auto effects = Apply(submit)) return effects->submitted_job;
  }
}

std::optional<core::Effects> World::Apply(const core::Input& input) {
  if (!cluster_) return std::nullopt;
  const bool is_request = !std::holds_alternative<core::Tick>(input) &&
                          !std::holds_alternative<core::WorkerHello>(input) &&
                          !std::holds_alternative<core::WorkerReport>(input) &&
                          !std::holds_alternative<core::WorkerHungUp>(input);
  core::Effects effects = cluster_->Apply(input, now, is_request ? actor : core::Actor());
  const bool crashes = !effects.rows.empty() && Chance(weather.crash);
  if (tracing_) {
    for (const v1::Event& event : effects.rows.events)
      std::cout << std::format("{:>9} job {} generation {} step {} {}: {}\n", now.steady,
                               event.job(), event.generation(), event.step(), event.kind(),
                               event.message());
  }
  if (!crashes || Chance(0.5)) disk.Commit(effects.rows);
  if (crashes) {
    CrashCoordinator(core::Duration(random() % 3000));
    return std::nullopt;
  }
  if (audits) disk.RequireEqual(*cluster_);
  for (auto& [name, orders] : effects.orders) {
    if (nodes[name].greeted) Send({name, nodes[name].stream, std::move(orders)});
  }
  return effects;
}

void World::Pass(core::Duration duration) {
  RunUntil([] { return false; }, duration);
}

bool World::RunUntil(const std::function<bool()>& condition, core::Duration limit) {
  for (const auto end = now.steady + limit; !condition(); Tick()) {
    if (now.steady >= end) return false;
  }
  return true;
}

bool World::RunUntil(int64_t job, v1::JobState state) {
  return RunUntil([&] { return Job(job).state() == state; });
}

v1::NodeState World::StateOf(const std::string& node) const {
  const core::StoredState stored = disk.Load();
  return std::ranges::find(stored.nodes, node, &v1::Node::name)->state();
}

void World::EndRank(int64_t job, int rank, v1::Failure::Kind kind) {
  nodes.at(Job(job).members(rank).node()).worker.value().End(TrainerOf(job, rank), kind);
}

FakeTrainer& World::TrainerOf(int64_t job, int rank) {
  const v1::Member& member = Job(job).members(rank);
  return nodes.at(member.node()).worker.value().trainers.at({job, member.launch()});
}

std::vector<std::string> World::Events(int64_t job, const std::string& kind) const {
  std::vector<std::string> messages;
  for (const v1::Event& event : disk.events) {
    if (event.job() == job && event.kind() == kind) messages.push_back(event.message());
  }
  return messages;
}

void World::Tick() {
  now.steady += 100ms;
  now.wall += 100;
  if (!cluster_ && now.steady >= restart_at_) cluster_.emplace(disk.Load(), now, settings_);
  Train();
  for (auto& [name, node] : nodes) Talk(name, node);
  while (!in_flight_.empty() && in_flight_.begin()->first <= now.steady) {
    Deliver(std::move(in_flight_.extract(in_flight_.begin()).mapped()));
  }
  Apply(core::Tick{});
}

void World::Talk(const std::string& name, Node& node) {
  if (!node.worker) return;
  if (node.worker->leaving && node.worker->trainers.empty()) {
    KillWorker(name);
    return;
  }
  if (node.stream != 0 && now.steady - node.last_heard > 5s)
    CloseStream(name, !node.mute && !cut_off);
  if (node.stream == 0) {
    // A handshake needs both directions.
    if (!cluster_ || cut_off || node.deaf || node.mute) return;
    node.stream = ++counter_;
    node.last_heard = now.steady;
    node.worker->last_orders = 0;
  }
  if (!node.greeted) {
    Send({name, node.stream, node.worker->hello});
    return;
  }
  v1::Report report = node.worker->NextReport();
  const int64_t sequence = report.sequence();
  report.clear_sequence();
  const std::string news = report.SerializeAsString();
  if (std::exchange(node.last_report, news) == news && now.steady < node.next_report) return;
  node.next_report = now.steady + 1s;
  report.set_sequence(sequence);
  Send({name, node.stream, std::move(report)});
}

void World::Train() {
  std::map<std::pair<int64_t, int64_t>, std::vector<Rank>> groups;
  for (auto& [name, node] : nodes) {
    if (!node.worker) continue;
    node.worker->Tick(disk.lost_blobs);
    for (auto& [key, trainer] : node.worker->trainers) {
      if (!trainer.ended && trainer.progress.phase() >= v1::JOINING) {
        groups[{key.first, trainer.progress.generation()}].push_back({&*node.worker, &trainer});
      }
    }
  }
  for (const auto& [key, ranks] : groups) AdvanceGroup(ranks, Chance(weather.tear));
}

void World::Send(Message message) {
  if (Chance(weather.loss)) return;
  const auto arrival = [&] {
    return now.steady + core::Duration(Chance(weather.delay) ? random() % 2000 : 0);
  };
  while (Chance(weather.repeat)) in_flight_.emplace(arrival(), message);
  in_flight_.emplace(arrival(), std::move(message));
}

void World::Deliver(Message message) {
  Node& node = nodes.at(message.node);
  if (message.stream != node.stream || !node.worker || cut_off) return;
  if (const auto* orders = std::get_if<v1::Orders>(&message.body)) {
    if (node.deaf) return;
    node.last_heard = now.steady;
    node.worker->Obey(*orders);
  } else if (node.mute) {
    return;
  } else if (auto* report = std::get_if<v1::Report>(&message.body)) {
    core::WorkerReport news{message.node, std::move(*report)};
    for (const auto& [id, job] : disk.jobs) {
      if (!job.checkpoints().empty() && disk.HasLostShard(*job.checkpoints().rbegin()))
        news.incomplete.insert(id);
    }
    Apply(std::move(news));
  } else if (!std::exchange(node.greeted, true)) {
    try {
      Apply(core::WorkerHello{std::get<v1::Hello>(message.body)});
    } catch (const Error&) {
      CloseStream(message.node, false);  // Its last incarnation still seems to be connected.
    }
  }
}

void World::CloseStream(const std::string& name, bool noticed) {
  Node& node = nodes[name];
  node.stream = 0;
  if (std::exchange(node.greeted, false) && noticed) Apply(core::WorkerHungUp{name});
}

}  // namespace muster::simulation
