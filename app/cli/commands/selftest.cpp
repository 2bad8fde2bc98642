#include "engine/diagnosis/selftest/selftest.h"

#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/options/job_arguments.h"
#include "engine/cluster/agent/survey/host_survey.h"
#include "engine/cluster/protocol/node_command.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/loader.h"

namespace lockstep::cli {
namespace {

class Selftest {
 public:
  explicit Selftest(const OptionGroup& options) {
    options.value("--device", kDeviceChoices, "What to check (default: auto, every GPU if there is any)",
                  [this](const std::string& name) { kind_ = read_device(name); });
    options.value("--dtype", kTypeChoices, "The number type to check (default: auto, all three)",
                  [this](const std::string& name) { type_ = read_type(name); });
    declare_json_flag(options, json_);
  }

  void run() {
    const Inventory host = inspect_host({.cpu = cpu::make_monitor(), .cuda = cuda::make_monitor()}, kind_);
    for (const DeviceInfo& device : host.devices) {
      if (!json_) terminal().print_line(fmt::format("{}: {}", label(device), device.name));
      check_device({.device = device, .threads = host.cores});
    }
    if (json_) {
      terminal().print_line(line_of({{"ok", failures_ == 0}, {"checks", checks_}}));
    } else if (failures_ == 0) {
      terminal().print_line(fmt::format("All {} checks passed.", checks_.size()));
    }
    if (failures_ > 0) {
      throw environment_error(
          "{} of {} checks failed. Do not trust such a device's answers; if others of its kind fail "
          "in the same way, report it.",
          failures_, checks_.size());
    }
  }

 private:
  void check_device(BackendSetup setup) {
    const auto make_backend = [&](const WorkLimits& limits, Recorder& recorder) {
      setup.limits = limits;
      if (setup.device.kind == DeviceKind::Cpu) return cpu::make_backend(setup, recorder);
      return cuda::make_backend(library_folder(), setup, recorder);
    };
    for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
      if (type != type_.value_or(type)) continue;
      try {
        selftest::check_kernels(make_backend, setup.device.kind, type,
                                [&](const selftest::Check& check) { show(setup.device, check); });
      } catch (const Error& error) {
        // The other devices are still worth checking.
        return show(setup.device, {type, "the device runs the checks", error.what()});
      }
    }
  }

  void show(const DeviceInfo& device, const selftest::Check& check) {
    if (check.failure) ++failures_;
    checks_.push_back({{"device", label(device)},
                       {"dtype", to_string(check.type)},
                       {"name", check.name},
                       {"ok", !check.failure},
                       {"detail", check.failure.value_or("")}});
    if (json_) return;
    terminal().print_line(
        fmt::format("  {:<6}  {:<8}  {}", check.failure ? "FAILED" : "ok", to_string(check.type), check.name));
    if (check.failure) terminal().print_line(*check.failure);
  }

  std::optional<DeviceKind> kind_;
  std::optional<DType> type_;
  bool json_ = false;
  std::vector<nlohmann::ordered_json> checks_;
  int failures_ = 0;
};

}  // namespace

void selftest_command(Subcommand& command) {
  command.run = std::bind_front(&Selftest::run, &command.make<Selftest>(command));
}

}  // namespace lockstep::cli
