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

struct SubmitJob {
  v1::JobSpec spec;
  v1::JobInputs inputs;
  std::string submission_id;
  std::string hub_token;
  std::string plan;  // These two are as in SubmitRequest.
  int64_t extends = 0;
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
  std::optional<v1::JobSpec> revised;  // Only its resources and layout count.
  std::string plan;
  std::string hub_token;
};
struct DeleteJob {
  int64_t job = 0;
  bool checkpoints_only = false;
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

using Input =
    std::variant<Tick, WorkerHello, WorkerReport, WorkerHungUp, DrainNode, SubmitJob, HubFetch,
                 CancelJob, PauseJob, ResumeJob, DeleteJob, RestoreJob, JobMirrored>;

// To be written in one transaction, in the order of the fields.
struct Rows {
  std::vector<v1::Job> jobs;
  std::vector<v1::Node> nodes;
  std::vector<v1::Event> events;
  std::vector<v1::LogLine> logs;
  std::vector<std::pair<int64_t, v1::StepMetrics>> metrics;  // By job.
  std::map<int64_t, int64_t> drop_metrics_after;             // Job to step.
  std::map<int64_t, std::string> hub_tokens;                 // An empty one is erased.
  std::vector<int64_t> deleted_jobs;

  bool empty() const {
    return jobs.empty() && nodes.empty() && events.empty() && logs.empty() && metrics.empty() &&
           drop_metrics_after.empty() && hub_tokens.empty() && deleted_jobs.empty();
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
};

}  // namespace muster::core
