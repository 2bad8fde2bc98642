#include "engine/job/recovery/incident_keeper.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <iterator>
#include <utility>

#include <fmt/chrono.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/job/launch/placement.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLogLines = 500;
constexpr size_t kPastVerdicts = 100;
// A job can go on having verdicts. It keeps the first warnings, and the latest faults, since any may be its last.
constexpr int kWarningFiles = 50;
constexpr size_t kFaultFiles = 50;
constexpr size_t kFilesInDefaultFolder = 200;
constexpr size_t kPromptBytes = size_t{4} << 20;  // Far below what load_incident() refuses.
constexpr std::string_view kSuffix = ".incident.json";

/// The controller's own, and those that it gives to hosts.
std::vector<Setting> job_environment(const JobOptions& options) {
  std::vector<Setting> settings = own_environment();
  // A pipe can be read only once, and that is for the launch.
  std::error_code absent;
  if (options.hosts.empty() && !(options.hostfile && fs::is_regular_file(*options.hostfile, absent))) return settings;
  for (const Host& host : job_hosts(options)) {
    for (const Setting& setting : host.environment) {
      if (std::ranges::count(settings, setting) == 0) settings.push_back(setting);
    }
  }
  return settings;
}

// Names begin with the time.
void remove_oldest(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().string().ends_with(kSuffix)) files.push_back(entry.path());
  }
  std::ranges::sort(files, std::greater());
  for (size_t index = kFilesInDefaultFolder - 1; index < files.size(); ++index) fs::remove(files[index], ignored);
}

}  // namespace

IncidentKeeper::IncidentKeeper(const JobOptions& options, SaveIncident save)
    : options_(options.faults),
      save_(std::move(save)),
      job_{.program = "Lockstep " LOCKSTEP_VERSION, .model = options.model} {
  if (options_.incident_folder) {
    if (options_.incident_folder->empty()) throw bad_input("The folder for incident files has no name.");
    options_.incident_folder = fs::absolute(*options_.incident_folder);
    make_writable_folder(*options_.incident_folder, "incident files");
  }
  const std::vector<Setting> environment = job_environment(options);
  secrets_ = Secrets(environment);
  std::ranges::copy_if(environment, std::back_inserter(job_.environment), [](const Setting& setting) {
    return (setting.name.starts_with("NCCL_") || setting.name.starts_with("CUDA_")) && !is_secret_name(setting.name);
  });
}

void IncidentKeeper::note(const Event& event) {
  if (const auto* planned = std::get_if<JobPlanned>(&event)) job_.plan = planned->plan;
  if (const auto* surveyed = std::get_if<HostSurveyed>(&event)) {
    std::erase_if(job_.hosts, [&](const HostSurveyed& known) { return known.host == surveyed->host; });
    job_.hosts.push_back(*surveyed);
  }
  if (const auto* line = std::get_if<LogLine>(&event)) {
    if (logs_.size() == kLogLines) logs_.pop_front();
    logs_.push_back(*line);
  }
}

void IncidentKeeper::note_requests(const std::vector<const Prompt*>& prompts) {
  job_.open_requests = std::ssize(prompts);
  if (!options_.keeps_prompts) return;
  job_.prompts.clear();
  for (size_t room = kPromptBytes; const Prompt* prompt : prompts) {
    const size_t bytes = prompt_bytes(*prompt);
    if (bytes > room) continue;
    room -= bytes;
    job_.prompts.push_back(*prompt);
  }
}

std::optional<std::string> IncidentKeeper::record(Diagnosis& diagnosis) {
  if (!diagnosis.verdict) {
    const std::chrono::duration<double> lasted = Clock::now() - (standing_ ? standing_->opened : Clock::now());
    close(fmt::format("It cleared {:.1f} s after it was named.", lasted.count()));
    return std::nullopt;
  }
  Verdict& verdict = *diagnosis.verdict;
  verdict.message = secrets_.redact(verdict.message);
  for (std::string& line : verdict.evidence) line = secrets_.redact(line);
  std::optional<Case> passing;
  if (concerns_one_request(verdict)) {
    passing = open_case(diagnosis);
  } else if (standing_ &&
             (standing_->permanent || (is_same_fault(standing_->incident.verdict, verdict) && !diagnosis.permanent))) {
    describe(*standing_, diagnosis);
  } else {
    close("Another verdict took its place.");
    standing_ = open_case(diagnosis);
  }
  const Case& current = passing ? *passing : *standing_;
  if (current.file) return current.file->string();
  verdict.evidence.push_back("There is no incident file. " + current.failure);
  return std::nullopt;
}

IncidentKeeper::Case IncidentKeeper::open_case(const Diagnosis& diagnosis) {
  job_.time = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  Case opened{.incident = job_, .permanent = diagnosis.permanent};
  opened.incident.history.push_back({.time = job_.time});
  describe(opened, diagnosis);
  const bool is_warning = !halts(opened.incident.verdict);
  if (concerns_one_request(opened.incident.verdict)) job_.history = opened.incident.history;
  if (job_.history.size() >= kPastVerdicts) job_.history.erase(job_.history.begin());
  try {
    if (is_warning && ++warning_files_ > kWarningFiles) {
      throw environment_error("The job has written {} for 'slow' and 'nonfinite' verdicts.", kWarningFiles);
    }
    const fs::path file = choose_file(opened.incident);
    save_(opened.incident, file);
    opened.file = file;
    if (!is_warning) keep_latest(file);
  } catch (const std::exception& error) {
    opened.failure = error.what();
  }
  return opened;
}

void IncidentKeeper::keep_latest(const fs::path& file) {
  fault_files_.push_back(file);
  if (fault_files_.size() <= kFaultFiles) return;
  std::error_code ignored;
  fs::remove(fault_files_.front(), ignored);
  fault_files_.pop_front();
}

void IncidentKeeper::describe(Case& target, const Diagnosis& diagnosis) const {
  Incident& incident = target.incident;
  incident.verdict = diagnosis.verdict.value();
  incident.observation = diagnosis.basis;
  incident.observation.ranks.resize(incident.plan.ranks.size());
  incident.logs.assign(logs_.begin(), logs_.end());
  incident.history.back().kind = incident.verdict.kind;
  incident.history.back().message = incident.verdict.message;
  redact(incident, secrets_);
}

void IncidentKeeper::close(const std::string& outcome) {
  if (!standing_) return;
  Case closed = *std::exchange(standing_, std::nullopt);
  closed.incident.history.back().outcome = outcome;
  job_.history.push_back(closed.incident.history.back());
  try {
    if (std::error_code absent; closed.file && fs::exists(*closed.file, absent)) save_(closed.incident, *closed.file);
  } catch (const std::exception&) {
    return;  // The file stays as it was first written.
  }
}

fs::path IncidentKeeper::choose_file(const Incident& incident) const {
  static std::atomic<int> serial = 0;
  const fs::path folder = options_.incident_folder ? *options_.incident_folder : default_incident_folder();
  make_writable_folder(folder, "incident files");
  if (!options_.incident_folder) remove_oldest(folder);
  std::string time = incident.time;
  std::erase(time, ':');
  return folder / fmt::format("{}-{}-{}-{}{}", time, ::getpid(), ++serial, to_string(incident.verdict.kind), kSuffix);
}

}  // namespace lockstep
