#pragma once

#include "app/options/command_line.h"
#include "engine/job/job_options.h"

namespace lockstep {

/// The values of --device and --dtype. Nothing for "auto".
inline constexpr const char* kDeviceChoices = "auto|cpu|cuda";
inline constexpr const char* kTypeChoices = "auto|float32|bfloat16|float16";
std::optional<DeviceKind> read_device(const std::string& name);
std::optional<DType> read_type(const std::string& name);

/// --include, --exclude, --num-nodes and --num-gpus.
void declare_filter_options(const OptionGroup& command, HostFilter& filter);

/// The defaults of a job that runs unattended for many requests. Call it before the command line is parsed.
void use_service_defaults(JobOptions& job);

/// The options of every program that plans or starts a job. What is not given keeps its value in `job`. Whether they go
/// together is the controller's to say.
void declare_job_options(const OptionGroup& command, JobOptions& job);

/// Lets the model be named without --model.
void declare_model_argument(const OptionGroup& command, JobOptions& job);

/// Whether one of those two has declared it.
bool is_job_option(const OptionHelp& option);

}  // namespace lockstep
