#include <filesystem>
#include <optional>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/diagnosis/incidents/incident.h"
#include "engine/os/files.h"

namespace lockstep::cli {

void explain_command(Subcommand& command) {
  auto& file = command.make<std::filesystem::path>();
  auto& trace = command.make<std::optional<std::filesystem::path>>();
  auto& json = command.make<bool>();
  command.text("incident", "FILE", "An incident file", file);
  command.text("--trace", "FILE", "Also write the timeline, in the Chrome trace format that Perfetto reads", trace);
  command.flag("--json", "Print only the verdict, as JSON", json);

  command.run = [&] {
    Incident incident = load_incident(file);
    incident.verdict = diagnose_again(incident);
    if (trace) {
      if (std::error_code absent; std::filesystem::equivalent(*trace, file, absent)) {
        throw bad_input("The trace would overwrite the incident file. Choose another name.");
      }
      write_file_atomically(*trace, chrome_trace(incident.plan, incident.statuses(), incident.verdict));
      terminal().note(fmt::format("The timeline is in {}. Open it in Perfetto.", trace->string()));
    }
    terminal().print(json ? verdict_json(incident.verdict, file.string()) + "\n" : report_text(incident));
  };
}

}  // namespace lockstep::cli
