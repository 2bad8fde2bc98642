#include "engine/job/launch/preparation.h"

#include <algorithm>

#include "engine/base/overloaded.h"
#include "engine/cluster/agent/survey/model_survey.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/planner/speed.h"
#include "engine/job/launch/host_checks.h"
#include "engine/job/launch/library_choice.h"
#include "engine/job/launch/rate_cache.h"
#include "engine/job/launch/trial_setup.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxQuotedChecks = 4;
constexpr const char* kModelRemedy = "Check --model, or give this host its own path with model= in the hostfile.";

const char* remedy_for(Artifact lacking) {
  if (lacking == Artifact::Adapter) return "Check --lora.";
  return lacking == Artifact::DraftModel ? "Check --draft-model." : kModelRemedy;
}

}  // namespace

Preparation::Preparation(Launch& launch, std::vector<FileSender::Receiver> hosts, std::filesystem::path node_program,
                         EventSink sink)
    : launch_(launch), hosts_(std::move(hosts)), node_program_(std::move(node_program)), sink_(std::move(sink)) {
  for (const std::string& note : launch_.order().options.variable_notes) {
    sink_(HostCheck{hosts_.front().name, "variables", CheckOutcome::Passed, note});
  }
}

void Preparation::opened(size_t host, const std::string& address) {
  opened_.insert(host);
  if (goal() == LaunchGoal::Check) report({check_login(launch_.hosts()[host])});
  show(host, HostStage::Inspecting);
  send(host, launch_.connected(host, address));
}

void Preparation::lost(size_t host, const Failure& failure) {
  if (launch_.findings(host).left_out) return;
  if (!carries_on()) blame(host, failure);
  const bool logged_in = opened_.contains(host) || failure.code == ErrorCode::StartFailed;
  report({failed_check(hosts_[host].name, logged_in ? "bundle" : "ssh", failure,
                       "Check that a login there, and its wrapper if it has one, lead to a working /bin/sh.")});
  launch_.findings(host).left_out = true;
  hosts_[host].link->close();
  std::erase_if(awaited_, [&](const auto& entry) { return entry.first == host; });
  if (stage_ == Stage::Trying) stage_ = Stage::Done;
  advance();
}

void Preparation::not_sent(size_t host, const SendingFailed& failed) {
  if (failed.unoffered && !is_library(*failed.unoffered) && launch_.order().pin) throw model_lost(failed.cause.message);
  if (failed.unoffered != Artifact::Cublas) return lost(host, failed.cause);
  HostCheck check = failed_check(hosts_[host].name, "libraries", failed.cause, "");
  check.outcome = CheckOutcome::Warning;
  check.detail += " Without it, long prompts are read slowly.";
  report({check});
  awaited_.erase({host, Artifact::Cublas});
  advance();
}

void Preparation::receive(size_t host, const FromAgent& message) {
  if (launch_.findings(host).left_out) return;
  if (probe_) probe_->receive(host, message);
  if (trial_) trial_->receive(host, message);
  const auto inspect = [&](const HostInspected& inspection) {
    try {
      inspected(host, inspection);
    } catch (const Error& error) {
      blame(host, to_failure(error));
    }
  };
  std::visit(
      Overloaded{inspect, [&](const DownloadProgress& progress) { show(host, HostStage::Downloading, progress); },
                 [&](const HashProgress& hashing) { show(host, HostStage::Hashing, hashing.progress); },
                 [&](const ReceiveProgress& copy) { show(host, HostStage::Receiving, copy.progress); },
                 [&](const ModelFound& model) { model_found(host, model); },
                 [&](const ModelFailed& failed) { model_failed(host, failed); },
                 [&](const TokenWanted& wanted) { token_wanted(host, wanted); },
                 [&](const WantBytes& want) { files_.serve(hosts_[host], want); },
                 [&](const FilesReceived& files) { received(host, files); },
                 [&](const Failure& failure) { lost(host, launch_.attribute(host, failure)); },
                 [](const auto& /*others*/) {}},
      message);
  advance();
}

void Preparation::tick(std::chrono::milliseconds elapsed) {
  if (probe_) probe_->tick(elapsed);
  if (trial_) trial_->tick(elapsed);
  advance();
}

void Preparation::inspected(size_t host, const HostInspected& inspection) {
  launch_.inspected(host, inspection);
  const std::optional<Failure>& device_failure = inspection.facts.device_failure;
  if (!device_failure) sink_(HostSurveyed{hosts_[host].name, inspection.inventory});
  if (goal() == LaunchGoal::Check) report({check_bundle(hosts_[host].name, inspection.inventory, inspection.facts)});
  if (device_failure) refuse(host, "driver", *device_failure, "Check the host with nvidia-smi.");
  if (goal() == LaunchGoal::Survey) return;

  Findings& findings = launch_.findings(host);
  try {
    if (!device_failure) launch_.place_ranks(host);
  } catch (const Error& error) {
    if (!carries_on()) throw;
    refuse(host, "gpu", to_failure(error), "Check slots= in the hostfile.");
  }
  if (findings.placements.empty() && !carries_on()) {
    findings.left_out = true;
    return hosts_[host].link->close();
  }
  check_host(host);
  ask_for_model(host);
}

void Preparation::ask_for_model(size_t host) {
  if (const FindModel request = launch_.model_request(host); !request.name.empty()) {
    awaited_.emplace(host, Artifact::Model);
    send(host, request);
  }
}

void Preparation::check_host(size_t host) {
  const Findings& findings = launch_.findings(host);
  const auto& [inventory, facts] = findings.inspection.value();
  const std::string& name = hosts_[host].name;
  if (goal() == LaunchGoal::Plan) {
    // The plan is worth seeing all the same.
    HostCheck driver = check_driver(name, facts, findings.placements);
    if (!facts.driver || driver.outcome == CheckOutcome::Passed) return;
    driver.outcome = CheckOutcome::Warning;
    return report({driver});
  }
  if (!findings.placements.empty()) report(check_devices(name, inventory, facts, findings.placements));
  const bool several_gpus = findings.placements.size() > 1 && inventory.devices.front().kind == DeviceKind::Cuda;
  if (goal() == LaunchGoal::Check || several_gpus || launch_.order().options.hostfile) {
    report({check_shared_memory(name, facts)});
  }
  if (goal() == LaunchGoal::Check) report({check_disk(name, facts)});
}

void Preparation::model_found(size_t host, ModelFound model) {
  // For a plan, a host is sent no weights, so only this computer can tell the formats of quantised ones.
  if (model.formats_failure && goal() == LaunchGoal::Plan && supplied_.contains({host, Artifact::Model})) {
    ModelDescription described = described_here_.get().description;
    described.adapted_modules = std::move(model.description.adapted_modules);
    if (!model.draft_folder.empty()) described.draft = std::move(model.description.draft);
    model.description = std::move(described);
    model.formats_failure = described_here_.get().formats_failure;
  }
  awaited_.erase({host, Artifact::Model});
  launch_.found(host, model);
  if (!model.is_preview || goal() != LaunchGoal::Run) show(host, HostStage::Prepared);
  if (goal() != LaunchGoal::Check) return;
  if (model.weights_failure) return refuse(host, "model", *model.weights_failure, "Copy the model there again.");
  const bool to_come = model.is_preview || (!model.description.stored_type && !launch_.order().options.random_weights);
  report({{hosts_[host].name, "model", CheckOutcome::Passed,
           fmt::format("It is in {}.{}", model.folder, to_come ? " A launch will download its weights." : "")}});
}

void Preparation::model_failed(size_t host, const ModelFailed& failed) {
  const Host& entry = launch_.hosts()[host];
  FindModel request = launch_.model_request(host);
  request.hub = {.commit = request.hub.commit, .token = launch_.hub_token(host)};  // For a download on this computer.
  const Artifact lacking = failed.lacking;
  const std::string& name = request.name_of(lacking);
  // A path that the hostfile gives for this very host is no invitation to send something else.
  const bool can_supply = failed.absent && (lacking != Artifact::Model || !entry.model) && !is_this_computer(entry) &&
                          supplied_.emplace(host, failed.lacking).second &&
                          (is_model_path(expand_home(name)) || is_hub_name(name));
  if (can_supply && goal() != LaunchGoal::Check) {
    const Failure lack = launch_.attribute(host, failed.failure);
    const auto pack = [this, request, lack, lacking](const auto& downloading, const auto& hashing) {
      try {
        if (lacking == Artifact::Adapter) return pack_adapter(request, downloading, hashing);
        if (lacking == Artifact::DraftModel) return pack_draft_model(request, downloading, hashing);
        Shipment shipment = pack_model(request, downloading, hashing);
        if (request.weights == WeightNeed::IfPresent) {
          describe_here_.set_value(find_model({.name = request.name, .weights = request.weights, .hub = request.hub}));
        }
        return shipment;
      } catch (const Error& error) {
        throw Error(error.kind(),
                    fmt::format("{}\nThis computer cannot send it either: {}", lack.message, error.what()));
      }
    };
    return files_.offer(hosts_[host], failed.lacking, pack);
  }
  awaited_.erase({host, Artifact::Model});
  if (launch_.order().pin) {
    throw model_lost(launch_.attribute(
        entry.name, "The model that the job was launched with is gone or has changed. " + failed.failure.message));
  }
  if (!can_supply) return refuse(host, "model", failed.failure, remedy_for(lacking));
  report({{entry.name, "model", CheckOutcome::Warning, failed.failure.message,
           "A launch will send it from this computer, if it is here or can be downloaded here."}});
}

// A host that has the model needs the token only to learn whether that is the latest, which can be asked from here.
void Preparation::token_wanted(size_t host, const TokenWanted& wanted) {
  const FindModel request = launch_.model_request(host);
  FindModel with_token = request;
  with_token.hub = {.commit = request.hub.commit, .token = launch_.hub_token(host)};
  if (wanted.cached_commit.empty()) return send(host, with_token);
  HubSettings hub = HubSettings::from_environment(launch_.hosts()[host].environment);
  files_.send_later(hosts_[host], [this, request, with_token, hub = std::move(hub), cached = wanted.cached_commit] {
    const auto [latest, is_new] = main_commits_.try_emplace(hub.endpoint);
    if (is_new) latest->second = find_main_commit(request.name, hub);
    FindModel from_cache = request;
    from_cache.hub.commit = cached;
    return latest->second.value_or(cached) == cached ? from_cache : with_token;
  });
}

void Preparation::received(size_t host, const FilesReceived& files) {
  if (!is_library(files.artifact)) {
    launch_.findings(host).received[files.artifact] = files.path;
    return send(host, launch_.model_request(host));
  }
  awaited_.erase({host, files.artifact});
  launch_.findings(host).libraries.push_back(files.path);
  report({{hosts_[host].name, "libraries", CheckOutcome::Passed, fmt::format("Copied to {}.", files.path)}});
}

void Preparation::advance() {
  if (goal() == LaunchGoal::Survey) return;
  if (stage_ == Stage::Inspecting) {
    const std::vector<size_t> members = launch_.members();
    if (!std::ranges::all_of(members, [&](size_t host) { return launch_.findings(host).inspection.has_value(); }))
      return;
    if (members.empty() && !carries_on()) throw bad_input("No device is left without those that are left out.");
    stage_ = members.empty() ? Stage::Done : Stage::Supplying;
    supply_libraries();
    if (!members.empty() && goal() != LaunchGoal::Plan) compare_networks();
  }
  if (probe_ && probe_->done()) conclude_probe();
  if (stage_ == Stage::Supplying && !probe_ && awaited_.empty()) {
    for (const size_t host : launch_.allow_downloads()) ask_for_model(host);
  }
  if (stage_ == Stage::Supplying && !probe_ && awaited_.empty()) {
    stage_ = Stage::Measuring;
    compare_models();
    start_measuring();
  }
  if (stage_ == Stage::Measuring && !probe_) {
    stage_ = Stage::Done;
    start_trial();
  }
  if (stage_ == Stage::Trying && trial_.value().check()) conclude_trial(trial_.value());
}

void Preparation::compare_networks() {
  const std::vector<size_t> members = launch_.members();
  try {
    launch_.choose_addresses();
  } catch (const Error& error) {
    if (!carries_on()) throw;
    return refuse(members.front(), "interface", to_failure(error), "Set interface= in the hostfile.");
  }
  bool crosses_a_network = false;
  for (const size_t host : members) {
    const Findings& findings = launch_.findings(host);
    const auto& [inventory, facts] = findings.inspection.value();
    const size_t at = std::ranges::find(inventory.addresses, findings.address) - inventory.addresses.begin();
    const bool loopback = at >= facts.interfaces.size();
    crosses_a_network = crosses_a_network || !loopback;
    if (loopback && goal() != LaunchGoal::Check) continue;
    report({{hosts_[host].name, "interface", CheckOutcome::Passed,
             fmt::format("Ranks listen on {} ({}).", loopback ? "lo" : facts.interfaces[at], findings.address)}});
  }
  if (members.size() > 1 && (crosses_a_network || goal() == LaunchGoal::Check)) {
    for (const size_t host : members) show(host, HostStage::Checking, {"the network"});
    probe_ = start_probe(goal() == LaunchGoal::Check ? PairProbe::Measures::AllLinks : PairProbe::Measures::Nothing);
  }
}

PairProbe Preparation::start_probe(PairProbe::Measures measures) const {
  std::vector<PairProbe::Member> members;
  for (const size_t host : launch_.members())
    members.push_back({host, hosts_[host].name, launch_.findings(host).address});
  return {members, launch_.order().options.ports, measures, sender()};
}

void Preparation::conclude_probe() {
  const PairProbe probe = std::exchange(probe_, std::nullopt).value();
  note_link_rates(launch_, probe.links_to_next());
  report(probe.checks());
}

void Preparation::supply_libraries() {
  std::vector<size_t> gpu_hosts;
  std::vector<LibraryHost> offers;
  for (const size_t host : launch_.members()) {
    const Findings& findings = launch_.findings(host);
    const HostFacts& facts = findings.inspection.value().facts;
    std::vector<int> backends = usable_backends(facts, findings.placements);
    if (backends.empty()) continue;
    gpu_hosts.push_back(host);
    offers.push_back({hosts_[host].name, std::move(backends), facts.libraries, facts.library_failures,
                      newest_capability(facts, findings.placements),
                      launch_.needs_nccl() && findings.placements.size() > 1});
  }
  std::vector<LibraryChoice> choices =
      choose_libraries(offers, launch_.asks_for_stage_across_hosts(), launch_.order().options.copy_libraries);
  for (size_t at = 0; at < choices.size(); ++at) {
    const size_t host = gpu_hosts[at];
    Findings& findings = launch_.findings(host);
    for (Placement& placement : findings.placements) {
      placement.nccl_encrypts = choices[at].encrypts && !insists_on_rdma(findings.inspection.value().facts);
    }
    if (goal() == LaunchGoal::Plan) continue;
    report(choices[at].checks);
    const int major = choices[at].cuda_major;
    const int capability = std::ranges::max_element(offers, {}, &LibraryHost::capability)->capability;
    findings.cuda_major = major;
    findings.libraries = std::move(choices[at].paths);
    for (const GpuLibraryKind kind : choices[at].copies) {
      const Artifact artifact = kind == GpuLibraryKind::Nccl ? Artifact::Nccl : Artifact::Cublas;
      awaited_.emplace(host, artifact);
      files_.offer(hosts_[host], artifact,
                   [kind, major, capability, node = node_program_](const auto&, const auto& hashing) {
                     return pack_library(kind, major, capability, node, hashing);
                   });
    }
  }
}

void Preparation::compare_models() {
  if (goal() == LaunchGoal::Rehearse) return;
  if (goal() != LaunchGoal::Check) {
    measures_ = !recall_rates(launch_);
    plan_ = launch_.plan();
    return;
  }
  std::vector<size_t> holders = launch_.members();
  std::erase_if(holders, [&](size_t host) { return !launch_.findings(host).model; });
  if (holders.size() < 2) return;
  try {
    launch_.agreed_model();
    report({{hosts_[holders.front()].name, "model", CheckOutcome::Passed,
             fmt::format("The copies on {} hosts agree.", holders.size())}});
  } catch (const Error& error) {
    refuse(holders.front(), "model", to_failure(error), kModelRemedy);
  }
}

void Preparation::start_measuring() {
  const bool runs = goal() == LaunchGoal::Run && !plan_.value().misfit;
  measures_ = goal() == LaunchGoal::Check || (measures_ && runs && gains_from_rates(plan_.value()));
  if (measures_ && runs && launch_.members().size() > 1) probe_ = start_probe(PairProbe::Measures::LinksToNext);
}

void Preparation::start_trial() {
  const std::vector<size_t> members = launch_.members();
  const JobPlan plan = plan_trial(launch_, plan_);
  if (plan.ranks.empty()) return;
  const RankPlan& first = plan.ranks.front();
  const auto unlike =
      std::ranges::find_if(plan.ranks, [&](const RankPlan& rank) { return rank.device.kind != first.device.kind; });
  if (unlike != plan.ranks.end()) {
    return report(
        {{unlike->host, "gather", CheckOutcome::Failed,
          fmt::format("Of {} and {}, one offers GPUs and the other none, and a job runs on one kind of device.",
                      first.host, unlike->host),
          "Leave one out with --exclude, or use --device cpu."}});
  }
  if (goal() == LaunchGoal::Check && !ranks_could_run_) {
    return report({{hosts_[members.front()].name, "gather", CheckOutcome::Warning, "It was not tried.",
                    "Fix the failed checks first."}});
  }
  if (goal() != LaunchGoal::Check && (goal() != LaunchGoal::Run || plan_.value().misfit)) return;
  if (const std::optional<HostCheck> obstacle = check_rdma(rdma_hosts(launch_, plan))) {
    report({*obstacle});
    launch_.forgo(kRdma);
  }
  std::optional<TrialSetup> setup = set_up_trial(launch_, plan, {measures_, launch_.order().checks_kernels});
  if (!setup) return;
  for (const size_t host : members) show(host, HostStage::Checking, {measures_ ? "its speed" : "a gather"});
  trial_.emplace(std::move(setup->orders), std::move(setup->dispensable), sender());
  stage_ = Stage::Trying;
}

void Preparation::conclude_trial(const GatherTrial& trial) {
  stage_ = Stage::Done;
  report(trial.kernel_checks());
  report({trial.check().value()});
  for (const NcclFeature& feature : trial.forgone()) launch_.forgo(feature);
  if (measures_) {
    note_trial_rates(launch_, trial.plan(), trial.reports());
    report(describe_rates(launch_));
  }
  if (plan_ && (measures_ || !trial.forgone().empty())) plan_ = launch_.plan();
}

std::string Preparation::explain_misfit() const { return plan_.value().misfit.value() + busy_gpus_; }

void Preparation::report(const std::vector<HostCheck>& checks) {
  std::string failures;
  size_t count = 0;
  for (const HostCheck& check : checks) {
    sink_(check);
    if (check.name == "gpu" && check.outcome == CheckOutcome::Warning) {
      busy_gpus_ += "\n" + launch_.attribute(check.host, check.detail);
    }
    if (check.outcome != CheckOutcome::Failed) continue;
    const bool about_model = check.name == "model";
    ranks_could_run_ = ranks_could_run_ && (about_model || (check.name == "ssh" && stage_ == Stage::Inspecting));
    const bool names_host = check.name == "gather" || check.detail.starts_with(check.host + " ");
    if (++count > kMaxQuotedChecks) continue;
    failures +=
        fmt::format("\n{} {}", names_host ? check.detail : launch_.attribute(check.host, check.detail), check.remedy);
  }
  if (count > kMaxQuotedChecks) failures += "\n'lockstep doctor' lists the other failures.";
  if (count > 0 && !carries_on()) throw Error(ErrorKind::Environment, failures.substr(1));
}

void Preparation::refuse(size_t host, const std::string& check, const Failure& failure, const std::string& remedy) {
  if (!carries_on()) throw Error(failure.kind, launch_.attribute(host, failure).message);
  report({failed_check(hosts_[host].name, check, failure, remedy)});
}

void Preparation::blame(size_t host, const Failure& failure) const {
  throw DeviceFailed(failure, whole_host(launch_.hosts()[host]));
}

void Preparation::show(size_t host, HostStage stage, const DownloadProgress& progress) const {
  sink_(HostProgress{hosts_[host].name, stage, progress.file, progress.done_bytes, progress.total_bytes});
}

SendToHost Preparation::sender() const {
  return [this](size_t host, const ToAgent& message) { send(host, message); };
}

}  // namespace lockstep
