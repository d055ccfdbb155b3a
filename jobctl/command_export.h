#pragma once

#include <optional>

#include "jobctl/client.h"

namespace muster {

struct CommandExport {
  fs::path folder;
  std::optional<int64_t> step;  // Of a checkpoint.
  bool last = false;            // The checkpoint folder, even of a job that has `outputs`.
  bool force = false;
};

// Downloads a command's outputs or its checkpoint folder, from every rank, and says what it did.
// Throws kRefused, with nothing written, if that is no file at all.
void ExportCommand(const Client& client, const v1::Job& job, const CommandExport& options);

}  // namespace muster
