#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {

void AddEvents(CLI::App& app, Arguments& arguments) {
  const auto id = std::make_shared<std::optional<std::string>>();
  Command command(app, arguments, "events",
                  "Show what happened to a job or to the cluster, why, and who asked");
  command->add_option("id", *id, "The job's id. With none: nodes, credentials and deleted jobs")
      ->type_name("ID");
  command.TakesFormat().Runs([id](const Arguments& given) {
    const std::optional<std::string>& word = *id;
    const auto job = word ? std::optional(ParseJobId(*word)) : std::nullopt;
    const Client client = given.Connect();
    Listing listing({"TIME", "GENERATION", "EVENT", "MESSAGE"});
    for (const v1::Event& event : job ? client.Events(*job) : client.ClusterEvents()) {
      listing.Add({{"time", IsoTime(event.time())},
                   {"generation", event.generation()},
                   {"step", event.step()},
                   {"kind", event.kind()},
                   {"message", event.message()},
                   {"by", OrNull(event.by())}},
                  {LocalTime(event.time()), job ? std::to_string(event.generation()) : "-",
                   event.kind(), MessageWithAuthor(event)});
    }
    listing.Print(given.format);
  });
}

}  // namespace muster
