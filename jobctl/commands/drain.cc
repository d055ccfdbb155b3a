#include <iostream>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "jobctl/command.h"

namespace muster {

void AddDrain(CLI::App& app, Arguments& arguments) {
  for (const bool drained : {true, false}) {
    const auto name = std::make_shared<std::string>();
    Command command(app, arguments, drained ? "drain" : "undrain",
                    drained ? "Move a node's ranks elsewhere, losing no step, and give it no more"
                            : "Let a drained or quarantined node take ranks again");
    command->add_option("node", *name, "The node's name")->required()->type_name("NODE");
    command.Runs([name, drained](const Arguments& given) {
      const v1::Node node = given.Connect().Drain(Printable(*name), drained);
      std::cerr << std::format("{} is {}\n", OneLine(node.name()),
                               v1::NodeState_Name(node.state()));
    });
  }
}

}  // namespace muster
