#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {

void AddEvents(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "events", "Show what happened to a job, and why")
      .TakesJob()
      .TakesFormat()
      .Runs([](const Arguments& given) {
        Listing listing({"TIME", "GENERATION", "EVENT", "MESSAGE"});
        for (const v1::Event& event : given.Connect().Events(given.job)) {
          listing.Add({{"time", IsoTime(event.time())},
                       {"generation", event.generation()},
                       {"step", event.step()},
                       {"kind", event.kind()},
                       {"message", event.message()}},
                      {LocalTime(event.time()), std::to_string(event.generation()), event.kind(),
                       event.message()});
        }
        listing.Print(given.format);
      });
}

}  // namespace muster
