#pragma once

#include <optional>
#include <string>

#include "common/job/local_inputs.h"
#include "jobctl/client.h"

namespace muster {

// The fields are SubmitRequest's.
struct Submission {
  std::string id;
  std::string plan;
  std::string sweep;
};

// Uploads the local files, and queues the job.
v1::Job SubmitJob(const Client& client, const v1::JobSpec& spec, const LocalInputs& local,
                  const Submission& submission = {});
v1::File UploadFolder(const Client& client, const FolderListing& folder);

// Nothing if the variable isn't set. Throws kInvalid for a value that can't be sent.
std::optional<std::string> SecretFromShell(const std::string& name);
// Throws kInvalid unless the shell has each of them.
void RequireSecrets(const ProgramSettings& program);

}  // namespace muster
