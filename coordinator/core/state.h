// The core's memory. Each `record` is stored; everything beside it is rebuilt after a restart from
// the workers' reports.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/base/error.h"
#include "common/job/layout_keys.h"
#include "coordinator/core/events.h"
#include "coordinator/core/index.h"

namespace muster::core {

struct Settings {
  std::string own_machine;         // As in Node.machine.
  Duration node_silence{4'000};    // Workers report every second.
  Duration reconnect{15'000};      // After the coordinator's own start.
  Duration regain{10'000};         // For the others to come back, once one of the silent nodes has.
  Duration cut_off{120'000};       // If only workers on the coordinator's own machine are heard.
  Duration respond{10'000};        // For a rank to notice that its generation has ended.
  Duration join{60'000};           // For ranks that are all ready to connect.
  Duration min_stall{30'000};      // A job of slow steps gets ten times its slowest.
  Duration first_step{1'800'000};  // When nothing is known of the job's pace.
  Duration hold_survivors{30'000};  // Then they save and free their slots.
  Duration hold_snapshot{600'000};  // The same for those that can't save, if no other job waits.
  Duration retry_save{30'000};
  Duration max_backoff{30'000};
  Duration quarantine{1'800'000};  // Also how long a job avoids a node that failed it.
  Duration retry_node{60'000};     // The same, for a job that has nowhere else to go.
  Duration stale_memory{10'000};   // For how long readings may still count a rank that has left.
  Duration death_window{600'000};
  size_t large_cluster =
      50;  // From this many nodes, what workers say is acted on at the next tick.
  size_t deaths_for_quarantine = 3;
  int same_errors = 3;  // A command that fails so often in the same way, at one place, is given up.
  Duration usage_half_life = std::chrono::hours(24);
  Duration usage_ahead = std::chrono::minutes(10);  // What a slot counts for before it is used.
};

using MemberFilter = std::function<bool(const v1::Member&)>;

// A node's failure to run a job, for which the job is not yet blamed.
struct Refusal {
  v1::Failure::Kind kind = v1::Failure::NODE_FAULT;
  std::string why;
  int64_t step = 0;  // The job's, at the time.
  Duration time{};
  bool active = true;   // The job starts no process on the node.
  bool proven = false;  // The job has got past that step on other nodes.
};

// How often one error has ended a command at one place.
struct Repeats {
  int count = 0;
  std::set<std::string> nodes;
};

struct JobEntry {
  v1::Job record;
  JobSettings settings = SettingsOf(record.spec());  // Whoever changes the spec renews these.
  std::map<int64_t, v1::Progress> progress;  // By launch; absent until the worker reports it.
  std::map<int64_t, Duration> moved_at;      // By launch: when its progress last changed.
  Duration last_activity{};                  // Any rank's, or the generation's start.
  Duration dissolved_at{};
  Duration no_launch_before{};
  Duration no_group_before{};
  Duration no_save_before{};
  int crashes_in_a_row = 0;
  std::optional<Duration> failed_at;  // The failure that it is recovering from.
  std::optional<Duration> broken_at;  // When a rank of this generation lost contact.
  // How long all ranks had waited for each other, while it is being seen which of them respond.
  std::optional<Duration> deadlock;
  std::optional<Duration> export_failing_since;
  std::string fail_reason;                  // It fails with this, once its survivors have saved.
  std::map<std::string, Refusal> refusals;  // By node, as are the two below.
  std::map<std::string, size_t> deaths;
  std::map<std::string, std::string> data_hashes;
  std::map<std::string, Repeats> repeats;
  Duration held{};            // Not yet added to the record's held_milliseconds.
  std::set<int64_t> evicted;  // Launches that leave, for a higher priority, after the hand-over.

  int64_t id() const { return record.id(); }
  bool Active() const { return IsActive(record); }
  int64_t priority() const { return settings.resources.priority; }
  bool HasGroup() const { return record.world_size() > 0; }
  Parallelism layout() const { return settings.layout; }
  // The most ranks that this many slots can take, in whole replicas.
  int64_t RanksIn(int64_t slots) const { return slots - slots % layout().replica_size(); }
  // Whether its members hold a whole copy of the state, even without those that are `leaving`.
  bool HasState(const MemberFilter& leaving = nullptr) const;
  // The same of a snapshot, from that generation or a later one.
  bool HasSnapshot(const MemberFilter& leaving = nullptr, int64_t generation = 0) const;
  bool CanGoOnFromMemory(const MemberFilter& leaving = nullptr) const {
    return HasState(leaving) || HasSnapshot(leaving);
  }
  bool Live() const { return settings.recovery.live; }
  int64_t CheckpointStep() const;
  // Null unless the job is to start no process on the node.
  const Refusal* Avoids(const std::string& node) const;
  // What the member's Assignment carries.
  std::string TagOf(const v1::Member& member) const;
  // A worker of an earlier release gives no tag.
  v1::Member* FindMember(const std::string& node, int64_t launch, const std::string& tag);
  // What the member is doing; STANDBY if its news is of an earlier generation.
  v1::Phase PhaseOf(const v1::Member& member) const;
};

struct NodeEntry {
  v1::Node record;
  bool connected = false;
  bool hung_up = false;  // Its stream closed, as opposed to not having opened since our start.
  bool leaving = false;
  Duration lost_at{};  // Unless it is heard from first.
  Duration last_heard = -std::chrono::hours(24);
  Duration heard_since{};   // With no silence between.
  bool in_doubt = false;    // It is lost but keeps its ranks, as the silence may be our own fault.
  std::string last_orders;  // What the revision stands for.
  std::optional<Duration> last_report;
  int64_t report_sequence = 0;
  int64_t orders_sequence = 0;
  std::deque<Duration> deaths;  // Of ranks, lately.
  std::optional<Duration> quarantined_until;
  std::map<int, uint64_t>
      idle_memory;                     // By slot: what was free on its GPU before its present rank.
  std::optional<Duration> vacated_at;  // When a member last left it.
  std::set<std::string> unable;        // Shards that it could not keep.

  bool TakesWork() const { return connected && record.state() == v1::READY; }
};

struct State {
  Settings settings;
  std::map<int64_t, JobEntry> jobs;
  std::map<std::string, NodeEntry> nodes;
  std::map<std::string, v1::Owner> owners;
  JobIndex index;              // As of the last input, until the present one has been handled.
  std::vector<int64_t> queue;  // As of the last decisions.
  int64_t last_job_id = 0;
  int64_t last_replicated = 0;  // The job whose copies were counted last.
  Duration last_input{};
  Duration usage_counted{};  // Up to when.
  Duration usage_written{};
};

// Throws kNotFound. Takes a State, const or not.
auto& FindJob(auto& state, int64_t id) {
  const auto found = state.jobs.find(id);
  if (found == state.jobs.end())
    Fail(ErrorKind::kNotFound, "there is no job {}; `jobctl list` shows them", id);
  return found->second;
}

// The handling of one input: the state, the time, and what has come of it so far.
struct Turn {
  State& state;
  Time now;
  Actor by;  // Only while the request itself is handled; what follows from it is Muster's doing.
  Effects effects;
  std::set<int64_t> changed_jobs;
  std::set<std::string> changed_nodes;
  std::set<std::string> changed_owners;
  std::set<std::string> nodes_to_order;
  bool stirred = false;  // Something happened that can't wait for the next tick to be acted on.

  // Each marks the record as one to write.
  v1::Job& Change(JobEntry& job);
  v1::Node& Change(NodeEntry& node);
  v1::Owner& ChangeOwner(const std::string& name);  // Makes it if need be.

  void Note(const JobEntry& job, const std::string& kind, const std::string& message);
  void Note(const NodeEntry& node, const std::string& kind, const std::string& message);
  void NoteOfCluster(const std::string& kind, const std::string& message);
  void SetReason(JobEntry& job, const std::string& reason);
  // Sends new orders to every node that has one of the job's members.
  void OrderMembers(const JobEntry& job);
  // Throws kNotFound.
  NodeEntry& Node(const std::string& name) const;
  // Whether its GPUs' readings may still count a rank that has left.
  bool MemoryIsStale(const NodeEntry& node) const {
    return node.vacated_at && now.steady - *node.vacated_at < state.settings.stale_memory;
  }
  // By id.
  std::vector<JobEntry*> ActiveJobs() const;
};

bool Everyone(const v1::Member& member);
// Whether it has any of the state, or of a snapshot.
bool HoldsAnything(const v1::Member& member);
MemberFilter Only(const v1::Member& member);

// "rank 1 on node2".
std::string Describe(const v1::Member& member);

}  // namespace muster::core
