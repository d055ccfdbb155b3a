#pragma once

#include <functional>
#include <optional>

#include "common/base/units.h"
#include "jobctl/client.h"
#include "jobctl/output.h"

namespace muster {

// Calls `visit` with the job several times a second until it returns true, and returns false if the
// time runs out first. Once the coordinator has answered, sits out an outage of up to ten minutes.
bool PollJob(const Client& client, int64_t id, std::optional<Seconds> timeout,
             const std::function<bool(const v1::Job&)>& visit);

// Prints what `add_new` adds to the listing: once, or if `follow`, as it comes until the job ends.
void ShowGrowing(const Client& client, int64_t id, bool follow, const std::string& format,
                 Listing listing, const std::function<void(Listing&)>& add_new);

// Waits for the job to end or reach its time limit, with its events and a progress bar on stderr if
// `follow`. Unless it succeeded, ends the program with the exit code for what happened.
void AwaitJob(const Client& client, int64_t id, std::optional<Seconds> timeout, bool follow);
// Waits for them all. The exit code is that of the first that didn't succeed.
void AwaitJobs(const Client& client, const std::vector<int64_t>& ids, bool follow);

}  // namespace muster
