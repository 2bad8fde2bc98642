#include "app/cli/doctor/check_report.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/text_format.h"
#include "engine/base/secrets.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

using Ordered = nlohmann::ordered_json;

const char* name_of(CheckOutcome outcome) {
  constexpr std::array<const char*, 3> kNames{"ok", "warning", "failed"};
  return kNames.at(static_cast<size_t>(outcome));
}

Ordered check_fields(const CheckReport& report) {
  Ordered list = Ordered::array();
  for (const HostCheck& check : report.checks) {
    list.push_back({{"host", check.host},
                    {"name", check.name},
                    {"ok", check.outcome != CheckOutcome::Failed},
                    {"detail", check.detail},
                    {"outcome", name_of(check.outcome)},
                    {"remedy", check.remedy.empty() ? Ordered() : Ordered(check.remedy)}});
  }
  return {{"ok", report.failures() == 0}, {"checks", list}};
}

void redact_strings(Ordered& json, const Secrets& secrets) {
  if (json.is_string()) json = secrets.redact(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Ordered& part : json) redact_strings(part, secrets);
}

}  // namespace

int64_t CheckReport::failures() const { return std::ranges::count(checks, CheckOutcome::Failed, &HostCheck::outcome); }

std::string checks_table(const CheckReport& report) {
  std::vector<std::vector<std::string>> rows{{"Host", "Check", "Result", ""}};
  const std::string* previous_host = nullptr;
  for (const HostCheck& check : report.checks) {
    const bool repeated = previous_host != nullptr && *previous_host == check.host;
    rows.push_back({repeated ? "" : check.host, check.name, name_of(check.outcome), check.detail});
    if (!check.remedy.empty()) rows.push_back({"", "", "", "→ " + check.remedy});
    previous_host = &check.host;
  }
  return format_table(rows, rows.front().size());
}

std::string checks_json(const CheckReport& report, const std::optional<std::filesystem::path>& file) {
  Ordered fields = check_fields(report);
  if (file) fields["report"] = file->string();
  return line_of(fields);
}

void write_report(const CheckReport& report, const JobOptions& job, const std::filesystem::path& file) {
  Ordered json{{"format", "lockstep-report"}, {"version", 1}, {"program", "Lockstep " LOCKSTEP_VERSION}};
  json.update(check_fields(report));
  json["hosts"] = Ordered::array();
  for (const auto& [name, inventory] : report.hosts) {
    Ordered devices = Ordered::array();
    for (const DeviceInfo& device : inventory.devices) {
      devices.push_back({{"device", label(device)}, {"name", device.name}, {"total_bytes", device.total_bytes}});
    }
    json["hosts"].push_back(
        {{"name", name}, {"cores", inventory.cores}, {"software", inventory.software}, {"devices", devices}});
  }
  json["plan"] = report.plan ? plan_fields(*report.plan) : Ordered();

  std::vector<Setting> variables = own_environment();
  for (const Host& host : job.hosts)
    variables.insert(variables.end(), host.environment.begin(), host.environment.end());
  redact_strings(json, Secrets(variables));
  write_private_file(file, json.dump(2, ' ', false, Ordered::error_handler_t::replace) + "\n");
}

}  // namespace lockstep::cli
