// What goes into the cluster's state machine, and what comes out.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "proto/worker.pb.h"

namespace muster::core {

using Duration = std::chrono::milliseconds;

struct Time {
  Duration steady{};  // Decides every time-out, so a change of the date changes no decision.
  int64_t wall = 0;   // Unix milliseconds, only for the records.
};

// Who asks for something. It has no name if nobody does, as for a worker's report.
struct Actor {
  std::string name;
  bool is_operator = true;  // Otherwise it may steer only its own jobs.
};

// A command's secret variables, by name.
using Secrets = std::map<std::string, std::string>;

// Due several times a second.
struct Tick {};

struct WorkerHello {
  v1::Hello hello;
};
struct WorkerReport {
  std::string node;
  v1::Report report;
  // Of the jobs whose checkpoint it calls bad, those of which the coordinator lacks a piece too.
  std::set<int64_t> incomplete;
};
// The node's stream has closed.
struct WorkerHungUp {
  std::string node;
};
struct DrainNode {
  std::string node;
  bool drained = true;
};
struct ForgetNode {
  std::string node;
};

struct LimitOwner {
  std::string owner;
  v1::Limits limits;
};
// Something that happened outside the core, for the cluster's own list of events.
struct Announce {
  std::string kind;
  std::string message;
};

struct SubmitJob {
  v1::JobSpec spec;
  v1::JobInputs inputs;
  std::string submission_id;
  std::string hub_token;
  std::string plan;  // These four are as in SubmitRequest.
  int64_t extends = 0;
  std::string sweep;
  Secrets secrets;
  std::optional<v1::Replay> replay;
};
// News of a job's inputs from the Hub: all that were missing, an error, or otherwise progress.
struct HubFetch {
  int64_t job = 0;
  std::optional<v1::JobInputs> fetched;
  std::optional<std::string> error;
  std::string progress;
};
struct CancelJob {
  int64_t job = 0;
};
struct PauseJob {
  int64_t job = 0;
};
struct ResumeJob {
  int64_t job = 0;
  std::optional<v1::JobSpec> revised;  // Of a model's job, only resources and the layout count.
  std::string plan;
  std::string hub_token;
  Secrets secrets;                 // Added to those that a paused job has.
  std::optional<v1::File> folder;  // A command's mended code, whose blob is on disk.
};
struct PrioritizeJob {
  int64_t job = 0;
  int64_t priority = 0;
};
struct DeleteJob {
  int64_t job = 0;
  bool checkpoints_only = false;
  bool keep_latest = false;  // As in DeleteRequest.
};

// Its blobs are on disk.
struct RestoreJob {
  v1::Backup backup;
  v1::History history;
  std::string hub_token;
};
// A try at bringing the job's mirror up to date has ended.
struct JobMirrored {
  int64_t job = 0;
  v1::MirrorState outcome;  // A failure has only the error.
};

using Input = std::variant<Tick, WorkerHello, WorkerReport, WorkerHungUp, DrainNode, ForgetNode,
                           LimitOwner, Announce, SubmitJob, HubFetch, CancelJob, PauseJob,
                           ResumeJob, PrioritizeJob, DeleteJob, RestoreJob, JobMirrored>;

// To be written in one transaction, in the order of the fields.
struct Rows {
  std::vector<v1::Job> jobs;
  std::vector<v1::Node> nodes;
  std::vector<v1::Owner> owners;
  std::vector<v1::Event> events;
  std::vector<v1::LogLine> logs;
  std::vector<std::pair<int64_t, v1::StepMetrics>> metrics;  // By job.
  // A command's further reports of steps. Each adds the names that the stored row lacks.
  std::vector<std::pair<int64_t, v1::StepMetrics>> later_metrics;
  std::map<int64_t, int64_t> drop_metrics_after;  // Job to step.
  std::map<int64_t, std::string> hub_tokens;      // An empty one is erased.
  std::map<int64_t, Secrets> secrets;             // Added to a job's own; none erases those.
  std::vector<int64_t> deleted_jobs;
  std::vector<std::string> forgotten_nodes;

  bool empty() const {
    return jobs.empty() && nodes.empty() && owners.empty() && events.empty() && logs.empty() &&
           metrics.empty() && later_metrics.empty() && drop_metrics_after.empty() &&
           hub_tokens.empty() && secrets.empty() && deleted_jobs.empty() && forgotten_nodes.empty();
  }
};

// Commit the rows first; only then do the rest.
struct Effects {
  Rows rows;
  std::map<std::string, v1::Orders> orders;  // By node.
  std::vector<std::string> released_blobs;   // One job no longer needs these; others may.
  int64_t submitted_job = 0;
};

// What a restart begins from.
struct StoredState {
  std::vector<v1::Job> jobs;
  std::vector<v1::Node> nodes;
  int64_t last_job_id = 0;
  std::vector<v1::Owner> owners;
};

}  // namespace muster::core
