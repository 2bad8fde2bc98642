#include "app/options/job_arguments.h"

#include <charconv>

#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr const char* kModelHeading = "Model";
constexpr const char* kHostsHeading = "Hosts";
constexpr const char* kPlanHeading = "Split and memory";
constexpr const char* kFaultsHeading = "Faults";

Tuning read_tuning(const std::string& name) {
  if (name == "latency") return Tuning::Latency;
  if (name == "throughput") return Tuning::Throughput;
  throw bad_input("A job cannot be tuned for '{}'. Choose latency or throughput.", name);
}

/// DeepSpeed's scripts pass -1 for "all".
std::optional<int> read_count_or_all(const std::string& text) {
  return text == "-1" ? std::nullopt : std::optional(parse_number(text, 1));
}

/// Whole numbers, each followed by the next of `separators` in turn, or by the end after a whole round of them.
std::vector<int> read_numbers(std::string text, std::string_view separators, std::string_view example) {
  std::erase(text, ' ');
  std::vector<int> numbers;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();;) {
    const char separator = separators[numbers.size() % separators.size()];
    const auto [rest, status] = std::from_chars(next, end, numbers.emplace_back());
    if (status != std::errc{} || (rest == end ? separator != separators.back() : *rest != separator)) {
      throw bad_input("'{}' is not a list like {}.", text, example);
    }
    if (rest == end) return numbers;
    next = rest + 1;
  }
}

std::vector<StageChoice> read_split(const std::string& text) {
  const std::vector<int> numbers = read_numbers(text, ":,", "6:48,4:32 (ranks:layers for each stage)");
  std::vector<StageChoice> split;
  for (size_t i = 0; i < numbers.size(); i += 2) split.push_back({numbers[i], numbers[i + 1]});
  return split;
}

void declare_plan_options(const OptionGroup& group, PlanOptions& plan) {
  group.number("--stages", "Pipeline stages (default: the planner's choice)", plan.stages, 1);
  group.value("--split", "STAGES", "The ranks and layers of each stage, such as 6:48,4:32",
              [&plan](const std::string& text) { plan.split = read_split(text); });
  group.value("--shares", "NUMBERS", "Each rank's share of its stage, such as 2,1,1 (default: by free memory)",
              [&plan](const std::string& text) { plan.shard_ratios = read_numbers(text, ",", "2,1,1"); });
  group.value("--tune-for", "latency|throughput",
              "Keep memory small, or take as much as pays (default: throughput for serve, batch, verify and start)",
              [&plan](const std::string& name) { plan.tune_for = read_tuning(name); });
  group.tokens("--context", "The longest sequence, such as 32k (default: the model's; for latency, at most 32,768)",
               plan.context, 1);
  group.value("--kv-tokens", "N", "Tokens in the KV cache, or max for all that fit (default: by --tune-for)",
              [&plan](const std::string& text) {
                plan.fills_memory = text == "max";
                plan.kv_tokens = plan.fills_memory ? std::nullopt : std::optional(parse_token_count(text, 1));
              });
  group.number("--max-sequences", "The most sequences in a step (default: 64; for throughput on GPUs, up to 512)",
               plan.max_sequences, 1);
  group.tokens("--step-tokens", "The most tokens in a step; longer prompts are read in chunks", plan.step_tokens, 1);
  group.value("--gpu-memory", "SIZE", "The most that a rank may use of its GPU, such as 24GiB (default: what is free)",
              [&plan](const std::string& size) { plan.gpu_memory_bytes = parse_device_memory(size); });
  group.flag("--offload", "Keep the layers that do not fit a GPU in host memory", plan.offload);
  group.flag("--overcommit", "Launch even if the plan says that the job does not fit", plan.overcommit);
}

void declare_fault_options(const OptionGroup& group, JobOptions& job) {
  FaultOptions& faults = job.faults;
  group.value("--inject", "DRILL", "Cause a fault: rank=1,step=3,site=layer.1.mlp.output,fault=stall",
              [&job](const std::string& drill) { job.drill = parse_drill(drill); });
  group.seconds("--stall-limit", "Time without progress that makes a stall (default: by the step's size)",
                faults.stall_seconds, 0.5);
  group.seconds("--stall-grace", "How long a named stall may last (default: 10)", faults.stall_grace_seconds, 0.0);
  group.flag("--recover", "After a fault, restart and carry on (the default for serve, batch and start)",
             faults.recover);
  group.flag("--no-recover", "After a fault, do not restart", faults.recover, false);
  group.number("--restart-limit", "The most restarts in a row (default: 3)", faults.restart_limit, 1);
  group.seconds("--probation", "Time until restarts are regained and a left-out device is tried again (default: 300)",
                faults.probation_seconds, 1.0);
  group.text("--incident-dir", "FOLDER", "Where incident files go (default: the user's state folder)",
             faults.incident_folder);
  group.flag("--incident-prompts", "Keep the open requests' prompts in incident files", faults.keeps_prompts);
}

bool is_fp8_cache(const std::string& name) {
  if (name != "auto" && name != "fp8")
    throw bad_input("The KV cache cannot be kept as '{}'. Choose auto or fp8.", name);
  return name == "fp8";
}

}  // namespace

std::optional<DeviceKind> read_device(const std::string& name) {
  if (name == "auto") return std::nullopt;
  if (name == "cpu") return DeviceKind::Cpu;
  if (name == "cuda") return DeviceKind::Cuda;
  throw bad_input("There is no device '{}'. Choose auto, cpu or cuda.", name);
}

std::optional<DType> read_type(const std::string& name) {
  if (name == "bf16") return DType::BFloat16;
  if (name == "fp16" || name == "f16" || name == "half") return DType::Float16;
  if (name == "fp32" || name == "f32" || name == "float") return DType::Float32;
  const std::optional<DType> type = parse_dtype(name);
  if (type || name == "auto") return type;
  if (name == "int8" || name == "int4" || name == "fp8") {
    throw bad_input("{0} is no type to compute in: use --weights {0}.", name);
  }
  throw bad_input("There is no number type '{}'. Choose auto, float32, bfloat16 or float16.", name);
}

void declare_filter_options(const OptionGroup& command, HostFilter& filter) {
  command.text("--include", "HOSTS", "Use only these hosts and slots, such as a@b:0,2", filter.include);
  command.text("--exclude", "HOSTS", "Leave out these hosts and slots", filter.exclude);
  command.value("--num-nodes", "N", "Use the first N hosts",
                [&filter](const std::string& count) { filter.num_nodes = read_count_or_all(count); });
  command.value("--num-gpus", "N", "Use the first N GPUs of each host",
                [&filter](const std::string& count) { filter.num_gpus = read_count_or_all(count); });
}

void use_service_defaults(JobOptions& job) {
  job.identifies_model = true;
  job.faults.recover = true;
  job.plan.tune_for = Tuning::Throughput;
}

bool is_job_option(const OptionHelp& option) {
  const std::string& heading = option.heading;
  return heading == kModelHeading || heading == kHostsHeading || heading == kPlanHeading || heading == kFaultsHeading;
}

void declare_model_argument(const OptionGroup& command, JobOptions& job) {
  // Arguments are handled after all options.
  command.under(kModelHeading)
      .value("[MODEL]", "NAME_OR_FOLDER", "The same as --model", [&job](const std::string& name) {
        if (!job.model.empty()) throw bad_input("'{}' was not expected, since --model names the model.", name);
        job.model = name;
      });
}

void declare_job_options(const OptionGroup& command, JobOptions& job) {
  const OptionGroup model = command.under(kModelHeading);
  model.text("--model", "NAME_OR_FOLDER", "A hub name, a checkpoint folder, a .gguf file, or HUB_NAME:Q4_K_M",
             job.model);
  model.text("--lora", "FOLDER_OR_NAME", "A PEFT LoRA adapter to apply to the model", job.lora);
  model.value("--dtype", kTypeChoices, "The number type (default: auto, as the weights are stored)",
              [&job](const std::string& name) { job.plan.type = read_type(name); });
  model.value("--weights", "auto|int8|fp8|int4", "Quantise them while loading (default: auto, as they are stored)",
              [&job](const std::string& name) { job.plan.engine.quantisation = parse_quantisation(name); });
  model.value("--kv-dtype", "auto|fp8", "fp8 about halves a 16-bit KV cache (default: auto, the number type)",
              [&job](const std::string& name) { job.plan.engine.fp8_cache = is_fp8_cache(name); });
  model.value("--draft", "auto|none|lookup|mtp",
              "Guess ahead, to the same answer (default: auto, mtp where the model has a draft layer)",
              [&job](const std::string& name) { job.plan.engine.draft = parse_draft_kind(name); });
  model.text("--draft-model", "NAME_OR_FOLDER", "Guess ahead with a smaller model of the same vocabulary",
             job.draft_model);
  model.number("--draft-tokens", "Guess so many in every step (default: as many as pay)", job.plan.engine.draft_tokens,
               1);
  model.flag("--random-weights", "Make up the weights; needs only config.json", job.random_weights);
  model.flag("--special-tokens-in-messages", "A special token's text in a chat message becomes that token",
             job.plan.engine.special_tokens_in_messages);

  const OptionGroup hosts = command.under(kHostsHeading);
  hosts.text("--hostfile", "FILE", "Run on these hosts (default: this computer)", job.hostfile);
  declare_filter_options(hosts, job.filter);
  hosts.number("--ranks", "Ranks on this computer, without a hostfile (default: one a GPU, or 1)", job.ranks, 1);
  hosts.value("--device", kDeviceChoices, "Where ranks compute (default: auto, the GPUs where a host has any)",
              [&job](const std::string& name) { job.device = read_device(name); });
  hosts.text("--ssh-config", "FILE", "In place of ~/.ssh/config", job.ssh_config);
  hosts.value("--ports", "FIRST-LAST", "The TCP ports on which ranks may listen, such as 50000-50019 (default: any)",
              [&job](const std::string& text) { job.ports = parse_ports(text); });
  hosts.flag("--copy-libraries", "Send this computer's NCCL and cuBLASLt to hosts that need them", job.copy_libraries);
  hosts.seconds("--reconnect-grace", "How long a job outlasts a dropped network (default: 60)", job.reconnect_seconds,
                0.0);

  declare_plan_options(command.under(kPlanHeading), job.plan);

  declare_fault_options(command.under(kFaultsHeading), job);
}

}  // namespace lockstep
