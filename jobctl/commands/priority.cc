#include <iostream>

#include "jobctl/command.h"

namespace muster {

void AddPriority(CLI::App& app, Arguments& arguments) {
  const auto priority = std::make_shared<int64_t>();
  Command command(app, arguments, "priority",
                  "Change a job's resources.priority, without stopping it");
  command.TakesJob()
      ->add_option("priority", *priority, "The higher goes first")
      ->required()
      ->type_name("N");
  command.Runs([priority](const Arguments& given) {
    given.Connect().Prioritize(given.job, *priority);
    std::cerr << std::format("job {} has priority {}\n", given.job, *priority);
  });
}

}  // namespace muster
