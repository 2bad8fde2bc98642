#include "ui/state/fields/job_fields.h"

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/hub/hub_settings.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

/// Saved profiles have this value from a checkbox.
constexpr const char* kLookupDrafts = kTicked;

QString text_of(DraftKind kind) {
  if (kind == DraftKind::Auto) return {};
  return kind == DraftKind::Lookup ? kLookupDrafts : to_qt(to_string(kind));
}

DraftKind read_draft_kind(const std::string& text) {
  if (text.empty()) return DraftKind::Auto;
  return text == kLookupDrafts ? DraftKind::Lookup : parse_draft_kind(text);
}

FieldSpec flag(const char* key, const char* caption, const char* tip) {
  return {.key = key, .caption = caption, .tip = tip, .kind = FieldKind::Flag, .columns = 2};
}

template <typename Number>
QString text_of(const std::optional<Number>& number) {
  return number ? QString::number(*number) : QString();
}

/// The whole numbers of each entry of a list such as "6:48,4:32", which has `arity` in each.
std::vector<int> read_list(const FieldReader& read, const char* key, int arity, const char* example) {
  std::vector<int> numbers;
  for (const QString& entry : to_qt(read.text(key)).split(',', Qt::SkipEmptyParts)) {
    const QStringList parts = entry.split(':');
    for (const QString& part : parts) {
      bool is_number = false;
      numbers.push_back(part.toInt(&is_number));
      if (!is_number || parts.size() != arity) read.refuse(key, fmt::format("a list such as {}", example));
    }
  }
  return numbers;
}

}  // namespace

std::span<const FieldSpec> job_specs() {
  static const std::vector<FieldSpec> specs{
      {"ranks", "Ranks", "Automatic", "On this computer. Automatic is a rank for each GPU, or two on the CPU."},
      {"device",
       "Device",
       "Automatic",
       "Automatic uses the GPUs of a host that has any.",
       FieldKind::Choice,
       {{"cpu", "CPU"}, {"cuda", "GPU (CUDA)"}}},
      {"dtype",
       "Number type",
       "As stored",
       "The type of activations, and by default of weights and the KV cache.",
       FieldKind::Choice,
       {{"float32", "float32"}, {"bfloat16", "bfloat16"}, {"float16", "float16"}}},
      {"weights",
       "Weights",
       "As stored",
       "Quantises a 16-bit model while loading, so that it takes less memory and decodes faster.",
       FieldKind::Choice,
       {{"int8", "8-bit (int8)"}, {"fp8", "8-bit (fp8)"}, {"int4", "4-bit (int4)"}}},
      {"context", "Context", "Automatic", "The longest prompt and answer together, in tokens."},
      {"stages", "Stages", "Automatic", "Pipeline stages: groups of ranks that each hold some of the layers."},
      {"tune-for",
       "Tune for",
       "Latency: a few requests, little memory",
       "Chooses the context, the KV cache and the step. Throughput suits the API and batches.",
       FieldKind::Choice,
       {{"throughput", "Throughput: many requests at once"}},
       2},
      flag("offload", "Offload layers that do not fit",
           "They lie in host memory, and stream to the GPU at every step. That is slow, and the plan says how slow."),
      {"draft",
       "Drafts",
       "Automatic",
       "Speculative decoding: the same answer, sooner. Automatic uses the model's draft layer where it pays and fits.",
       FieldKind::Choice,
       {{"none", "None"}, {kLookupDrafts, "From the text so far"}, {"mtp", "The model's draft layer"}},
       2},
      {"kv-tokens", "KV cache tokens", "Automatic", "Room for all sequences together, or max for all that fits."},
      {"kv-dtype",
       "KV cache type",
       "Full size",
       "An 8-bit cache holds almost twice the tokens of a 16-bit one, and costs some accuracy.",
       FieldKind::Choice,
       {{"fp8", "8-bit (fp8)"}}},
      {"max-sequences", "Max sequences", "Automatic", "The most sequences in a step."},
      {"step-tokens", "Step tokens", "Automatic", "The most tokens in a step. Longer prompts are read in chunks."},
      {"gpu-memory", "Memory limit", "What is free", "The most that a rank may use, such as 24GiB."},
      {"split", "Split", "Automatic", "The ranks and layers of each stage, such as 6:48,4:32."},
      {"shares", "Shares", "By free memory", "Each rank's share of its stage, such as 2,1,1."},
      {"stall-limit", "Stall limit", "Automatic", "Seconds without progress that make a stall."},
      {"ports", "Ports", "Any", "The TCP ports on which ranks may listen, such as 50000-50019."},
      {"lora",
       "LoRA adapter",
       "None",
       "The folder or hub name of a PEFT adapter to apply to the model.",
       FieldKind::Text,
       {},
       2},
      {"draft-model", "Draft model", "None", "A smaller model with the same vocabulary, which guesses ahead."},
      {"draft-tokens", "Draft tokens", "As many as pay",
       "Guesses for each sequence in every step, whether or not they pay."},
      {"ssh-config",
       "SSH config",
       "~/.ssh/config",
       "The file that describes how hosts are reached.",
       FieldKind::Text,
       {},
       2},
      flag("recover", "Restart by itself after a fault", "Open answers carry on from their last token."),
      flag("overcommit", "Launch even if it seems not to fit", "Overrides the plan's estimate of memory."),
      flag("special-tokens-in-messages", "Allow special tokens in messages",
           "A special token's text in a chat message becomes that token, so a message can pose as the system."),
      flag("copy-libraries", "Copy NCCL and cuBLAS to hosts", "For hosts that lack them, or have other versions."),
      flag("random-weights", "Make up the weights", "Needs only config.json. For trying out a split."),
  };
  return specs;
}

FieldValues job_fields(const JobOptions& job) {
  const PlanOptions& plan = job.plan;
  QStringList split;
  for (const StageChoice& stage : plan.split) split.push_back(phrase("{}:{}", stage.ranks, stage.layers));
  QStringList shares;
  for (const int ratio : plan.shard_ratios) shares.push_back(QString::number(ratio));
  QString memory = plan.gpu_memory_bytes ? phrase("{} B", *plan.gpu_memory_bytes) : QString();
  if (plan.gpu_memory_bytes && parse_bytes(format_bytes(*plan.gpu_memory_bytes)) == plan.gpu_memory_bytes) {
    memory = to_qt(format_bytes(*plan.gpu_memory_bytes));
  }
  const auto tick = [](bool on) { return on ? kTicked : ""; };
  FieldValues fields;
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, QString>>{
           {kModelKey, to_qt(job.model)},
           {"ranks", text_of(job.ranks)},
           {"device", !job.device                     ? ""
                      : job.device == DeviceKind::Cpu ? "cpu"
                                                      : "cuda"},
           {"dtype", plan.type ? to_qt(to_string(*plan.type)) : QString()},
           {"weights",
            plan.engine.quantisation == Quantisation::None ? "" : phrase("{}", to_string(plan.engine.quantisation))},
           {"context", text_of(plan.context)},
           {"stages", text_of(plan.stages)},
           {"tune-for", plan.tune_for == Tuning::Throughput ? "throughput" : ""},
           {"offload", tick(plan.offload)},
           {"draft", text_of(plan.engine.draft)},
           {"draft-model", to_qt(job.draft_model)},
           {"draft-tokens", text_of(plan.engine.draft_tokens)},
           {"kv-tokens", plan.fills_memory ? "max" : text_of(plan.kv_tokens)},
           {"kv-dtype", plan.engine.fp8_cache ? "fp8" : ""},
           {"max-sequences", text_of(plan.max_sequences)},
           {"step-tokens", text_of(plan.step_tokens)},
           {"gpu-memory", memory},
           {"split", split.join(',')},
           {"shares", shares.join(',')},
           {"stall-limit", text_of(job.faults.stall_seconds)},
           {"ports", job.ports.empty() ? QString() : phrase("{}-{}", job.ports.begin, job.ports.end - 1)},
           {"lora", to_qt(job.lora)},
           {"ssh-config", to_qt(job.ssh_config.value_or("").native())},
           {"recover", tick(job.faults.recover)},
           {"overcommit", tick(plan.overcommit)},
           {"special-tokens-in-messages", tick(plan.engine.special_tokens_in_messages)},
           {"copy-libraries", tick(job.copy_libraries)},
           {"random-weights", tick(job.random_weights)}}) {
    put(fields, key, value);
  }
  return fields;
}

JobOptions read_job(const FieldValues& fields, JobOptions base) {
  const FieldReader read(fields, job_specs());
  JobOptions job = std::move(base);
  job.model = read.text(kModelKey);
  job.lora = read.text("lora");
  job.draft_model = read.text("draft-model");
  job.ranks = read.whole("ranks", 1);
  job.device.reset();
  if (!read.text("device").empty()) job.device = read.text("device") == "cpu" ? DeviceKind::Cpu : DeviceKind::Cuda;
  job.ssh_config.reset();
  if (!read.text("ssh-config").empty()) job.ssh_config = expand_home(read.text("ssh-config"));
  job.ports = read.text("ports").empty() ? Range{} : parse_ports(read.text("ports"));
  job.random_weights = read.flag("random-weights");
  job.copy_libraries = read.flag("copy-libraries");
  job.faults.recover = read.flag("recover");
  job.faults.stall_seconds = read.number("stall-limit");
  if (!(job.faults.stall_seconds.value_or(1) >= 0.5)) read.refuse("stall-limit", "at least 0.5 seconds");

  PlanOptions& plan = job.plan;
  plan.type = parse_dtype(read.text("dtype"));
  if (const std::string name = read.text("weights"); !name.empty()) {
    plan.engine.quantisation = parse_quantisation(name);
  }
  plan.engine.draft = read_draft_kind(read.text("draft"));
  plan.engine.draft_tokens = read.whole("draft-tokens", 1);
  plan.engine.special_tokens_in_messages = read.flag("special-tokens-in-messages");
  plan.offload = read.flag("offload");
  plan.overcommit = read.flag("overcommit");
  plan.context = read.whole("context", 1);
  plan.stages = read.whole("stages", 1);
  plan.tune_for = read.text("tune-for") == "throughput" ? Tuning::Throughput : Tuning::Latency;
  plan.fills_memory = read.text("kv-tokens") == "max";
  plan.kv_tokens = plan.fills_memory ? std::nullopt : read.whole("kv-tokens", 1);
  plan.engine.fp8_cache = read.text("kv-dtype") == "fp8";
  plan.max_sequences = read.whole("max-sequences", 1);
  plan.step_tokens = read.whole("step-tokens", 1);
  plan.gpu_memory_bytes.reset();
  if (!read.text("gpu-memory").empty()) plan.gpu_memory_bytes = parse_device_memory(read.text("gpu-memory"));
  plan.shard_ratios = read_list(read, "shares", 1, "2,1,1");
  plan.split.clear();
  const std::vector<int> split = read_list(read, "split", 2, "6:48,4:32");
  for (size_t at = 0; at < split.size(); at += 2) plan.split.push_back({split[at], split[at + 1]});
  return job;
}

}  // namespace lockstep::ui
