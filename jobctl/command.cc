#include "jobctl/command.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

int64_t ParseJobId(const std::string& text) {
  if (text.empty() || text.size() > 18 || text.find_first_not_of("0123456789") != text.npos)
    Fail(ErrorKind::kNotFound, "there is no job {}; an id is a number, as `jobctl list` shows",
         Quoted(text));
  return std::stoll(text);
}

Command& Command::TakesJob() {
  const auto parse = [&job = arguments_.job](const std::string& text) { job = ParseJobId(text); };
  command_.add_option_function<std::string>("id", parse, "The job's id")
      ->required()
      ->type_name("ID");
  return *this;
}

Command& Command::TakesFormat(const std::vector<std::string>& more) {
  std::vector<std::string> formats = {"table", "json", "yaml"};
  formats.insert(formats.end(), more.begin(), more.end());
  command_.add_option("-o,--output", arguments_.format, "The format")
      ->check(CLI::IsMember(formats));
  return *this;
}

Command& Command::TakesOverrides() {
  command_.add_option("--set", arguments_.overrides, "Override a key of the job file")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  return *this;
}

Command& Command::TakesStateFolder() {
  command_
      .add_option("--state-dir", arguments_.state_folder,
                  "The local cluster's folder. Default: ~/.local/state/muster")
      ->type_name("DIR");
  return *this;
}

Command& Command::TakesFollow(const std::string& help) {
  command_.add_flag("-f,--follow", arguments_.follow, help);
  return *this;
}

Command& Command::TakesWait() {
  command_.add_flag("--wait", arguments_.wait,
                    "Wait for the job to end; the exit code says how it did");
  return TakesFollow("Wait, showing events and progress");
}

void Command::Runs(const std::function<void(const Arguments&)>& action) {
  command_.callback([action, &arguments = arguments_] { action(arguments); });
}

}  // namespace muster
