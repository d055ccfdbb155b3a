#include <iostream>

#include "common/job/job_key.h"
#include "common/job/trainer_arguments.h"
#include "jobctl/command.h"

namespace muster {

void AddKeys(CLI::App& app, Arguments& arguments) {
  const auto trainer = std::make_shared<bool>();
  Command command(app, arguments, "keys", "Print every key of a job file, as a Markdown table");
  command->add_flag("--trainer", *trainer,
                    "Print what replaces each argument of Trainer and torchrun");
  command.Runs([trainer](const Arguments&) {
    std::cout << (*trainer ? TrainerArgumentsReference() : KeysReference());
  });
}

}  // namespace muster
