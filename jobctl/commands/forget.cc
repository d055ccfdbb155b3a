#include <iostream>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "jobctl/command.h"

namespace muster {

void AddForget(CLI::App& app, Arguments& arguments) {
  const auto name = std::make_shared<std::string>();
  Command command(app, arguments, "forget",
                  "Remove a node that is gone from the cluster's records");
  command->add_option("node", *name, "The node's name")->required()->type_name("NODE");
  command.Runs([name](const Arguments& given) {
    std::cerr << std::format("forgot {}\n",
                             OneLine(given.Connect().Forget(Printable(*name)).name()));
  });
}

}  // namespace muster
