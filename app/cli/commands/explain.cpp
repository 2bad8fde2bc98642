#include <filesystem>
#include <optional>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "engine/diagnosis/incidents/incident.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

class Explain final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("incident", "FILE", "An incident file", file_);
    options.text("--trace", "FILE", "Also write the timeline, in the Chrome trace format that Perfetto reads", trace_);
    options.flag("--json", "Print only the verdict, as JSON", json_);
  }

  void run() override {
    Incident incident = load_incident(file_);
    incident.verdict = diagnose_again(incident);
    if (trace_) {
      if (std::error_code absent; std::filesystem::equivalent(*trace_, file_, absent)) {
        throw bad_input("The trace would overwrite the incident file. Choose another name.");
      }
      write_file_atomically(*trace_, chrome_trace(incident.plan, incident.statuses(), incident.verdict));
      terminal().note(fmt::format("The timeline is in {}. Open it in Perfetto.", trace_->string()));
    }
    terminal().print(json_ ? verdict_json(incident.verdict, file_.string()) + "\n" : report_text(incident));
  }

 private:
  std::filesystem::path file_;
  std::optional<std::filesystem::path> trace_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> explain_command() { return std::make_unique<Explain>(); }

}  // namespace lockstep::cli
