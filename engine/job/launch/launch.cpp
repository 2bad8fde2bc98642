#include "engine/job/launch/launch.h"

#include <algorithm>
#include <limits>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/api/cuda_backends.h"
#include "engine/base/json.h"
#include "engine/base/secrets.h"
#include "engine/cluster/agent/survey/model_survey.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/job/launch/addresses.h"
#include "engine/job/launch/host_checks.h"
#include "engine/job/launch/library_choice.h"
#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

/// Line ends and the order of keys may differ between two copies of one model.
bool same_model(const ModelDescription& one, const ModelDescription& other) {
  return one.stored_type == other.stored_type && one.quantised_modules == other.quantised_modules &&
         (one.config_json == other.config_json ||
          parse_settings_json(one.config_json, "config.json") == parse_settings_json(other.config_json, "config.json"));
}

struct Copy {
  const std::string* host;
  const ModelFound* model;
};

// Hosts with different bytes would each compute a sound slice of a model that nobody has.
void check_same_weights(std::vector<Copy> copies) {
  const auto hashes = [](const Copy& copy) -> const std::vector<FileHash>& { return copy.model->weight_hashes; };
  std::erase_if(copies, [&](const Copy& copy) { return hashes(copy).empty(); });
  if (copies.empty() || std::ranges::count(copies, hashes(copies.front()), hashes) == std::ssize(copies)) return;
  const auto support = [&](const Copy& copy) { return std::ranges::count(copies, hashes(copy), hashes); };
  const auto usual = std::ranges::max_element(copies, {}, support);
  for (const Copy& copy : copies) {
    const std::optional<std::string> file = first_difference(hashes(copy), hashes(*usual));
    if (!file) continue;
    throw bad_input("{} in {} on {} differs from the copy on {}. One is damaged, or of another model: copy it again.",
                    *file, copy.model->folder_of(*file), *copy.host, *usual->host);
  }
}

// `wanted` names an interface, or one of its addresses.
std::string address_on(const std::string& wanted, const std::string& host, const HostInspected& inspection) {
  if (wanted == "lo") return "127.0.0.1";
  const std::vector<std::string>& addresses = inspection.inventory.addresses;
  std::vector<std::string> offered;
  for (size_t at = 0; at < addresses.size(); ++at) {
    if (inspection.facts.interfaces.at(at) == wanted || addresses[at] == wanted) return addresses[at];
    offered.push_back(fmt::format("{} ({})", inspection.facts.interfaces[at], addresses[at]));
  }
  offered.emplace_back("lo");
  throw bad_input("{} has no interface {} that is up and has an address. Set interface= to one of {}.", host, wanted,
                  fmt::join(offered, ", "));
}

// One that expands holds no secret of ours: it names the host's own.
bool is_hub_token(const Setting& setting) {
  return !setting.expands && std::ranges::find(kHubTokenVariables, setting.name) != kHubTokenVariables.end();
}

bool is_hub_secret(const Setting& setting) {
  const bool is_secret = !setting.expands && setting.name.starts_with("HF_") && is_secret_name(setting.name);
  return is_hub_token(setting) || (is_secret && setting.name != "HF_TOKEN_PATH");
}

}  // namespace

Launch::Launch(LaunchJob order)
    : order_(std::move(order)), hosts_(job_hosts(order_.options)), findings_(hosts_.size()), key_(random_token()) {
  if (order_.goal == LaunchGoal::Run || order_.goal == LaunchGoal::Plan) require_model(order_.options, hosts_);
  // An agent behind SSH starts in the home folder, not in this one.
  for (std::string* name : {&order_.options.model, &order_.options.lora, &order_.options.draft_model}) {
    if (is_model_path(*name)) *name = std::filesystem::absolute(*name);
  }
}

std::vector<size_t> Launch::members() const {
  std::vector<size_t> members;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if (!findings_[host].left_out) members.push_back(host);
  }
  return members;
}

InspectHost Launch::connected(size_t host, std::string address) {
  findings_[host].reached_at = std::move(address);
  std::vector<Setting> environment = hosts_[host].environment;
  std::erase_if(environment, is_hub_secret);
  if (order_.pin && order_.pin->cuda_major) {
    environment.push_back({kCudaBackendVariable, std::to_string(*order_.pin->cuda_major)});
  }
  // A pipe closes when the controller ends, so here silence only means that it has been suspended.
  const double grace_seconds =
      is_this_computer(hosts_[host]) ? std::numeric_limits<double>::infinity() : order_.options.reconnect_seconds;
  return {order_.options.device, std::move(environment), grace_seconds};
}

void Launch::inspected(size_t host, HostInspected inspection) {
  if (inspection.inventory.version != LOCKSTEP_VERSION) {
    throw environment_error("{} runs Lockstep {}, and this is {}. Use the lockstep-node of this build.",
                            hosts_[host].name, inspection.inventory.version, LOCKSTEP_VERSION);
  }
  findings_[host].inspection = std::move(inspection);
}

void Launch::place_ranks(size_t host) {
  Findings& findings = findings_[host];
  const auto& [inventory, facts] = findings.inspection.value();
  findings.placements = place_on_host(order_.options, without_faulty_cards(hosts_[host], facts), inventory.devices);
  for (Placement& placement : findings.placements) placement.host_index = static_cast<int>(host);
}

FindModel Launch::model_request(size_t host) const {
  const bool runs = order_.goal == LaunchGoal::Run || order_.goal == LaunchGoal::Rehearse;
  FindModel request{.name = model_on(hosts_[host], order_.options),
                    .weights = runs ? WeightNeed::Required : WeightNeed::IfPresent,
                    .hash_files = (runs && pins_model()) || (order_.goal != LaunchGoal::Plan && hosts_.size() > 1),
                    .hub = {.token_on_request = !hub_token(host).empty()},
                    .adapter = order_.options.lora,
                    .draft_model = order_.options.draft_model};
  const bool plans_first = order_.goal == LaunchGoal::Run && !order_.pin && !may_download_;
  if (plans_first && is_hub_name(request.name)) request.weights = WeightNeed::Previewed;
  if (order_.options.random_weights) request.weights = WeightNeed::None;
  if (const PinnedCopy* copy = order_.pin ? order_.pin->copy_on(hosts_[host]) : nullptr) {
    request.pinned_folder = copy->folder;
    request.hub.commit = commit_of_snapshot(copy->folder);
    request.pinned_adapter_folder = copy->adapter_folder;
  }
  for (const auto& [artifact, path] : findings_[host].received) {
    request.name_of(artifact) = path;
    if (artifact == Artifact::Model) request.pinned_folder.clear();
    if (artifact == Artifact::Adapter) request.pinned_adapter_folder.clear();
  }
  return request;
}

std::string Launch::hub_token(size_t host) const {
  const std::vector<Setting>& environment = hosts_[host].environment;
  const auto last = std::find_if(environment.rbegin(), environment.rend(), is_hub_token);
  std::string token = last == environment.rend() ? "" : last->value;
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

void Launch::found(size_t host, ModelFound model) {
  if (order_.pin) order_.pin->check(hosts_[host], model);
  findings_[host].model = std::move(model);
}

std::vector<size_t> Launch::allow_downloads() {
  std::vector<size_t> waiting = members();
  std::erase_if(waiting, [&](size_t host) { return !findings_[host].model || !findings_[host].model->is_preview; });
  if (order_.goal != LaunchGoal::Run || waiting.empty() || plan().misfit) return {};
  may_download_ = true;
  return waiting;
}

void Launch::choose_addresses() {
  const std::vector<size_t> hosts = members();
  std::vector<HostNetwork> networks;
  for (const size_t host : hosts) {
    const Inventory& inventory = findings_[host].inspection.value().inventory;
    networks.push_back(
        {hosts_[host].name, inventory.network, findings_[host].reached_at, inventory.addresses, chosen_address(host)});
  }
  const std::vector<std::string> addresses = lockstep::choose_addresses(networks);
  const bool is_nccls = needs_nccl() && asks_for_stage_across_hosts();
  for (size_t at = 0; at < hosts.size(); ++at) {
    Findings& findings = findings_[hosts[at]];
    findings.address = is_nccls ? address_on_same_interface(findings.inspection.value(), addresses[at]) : addresses[at];
  }
}

// Where NCCL crosses hosts, the checks must probe the address that it will take, whatever the hostfile says.
std::optional<std::string> Launch::chosen_address(size_t host) const {
  const HostInspected& inspection = findings_[host].inspection.value();
  const bool has_gpus = inspection.inventory.devices.front().kind == DeviceKind::Cuda;
  std::optional<std::string> sites = has_gpus && members().size() > 1 ? address_by_site(inspection) : std::nullopt;
  if (sites && asks_for_stage_across_hosts()) {
    if (!sites->empty()) return sites;
    throw bad_input("{} has no interface that its NCCL_SOCKET_IFNAME names. Correct the variable, or its nccl.conf.",
                    hosts_[host].name);
  }
  if (const auto& wanted = hosts_[host].interface) return address_on(*wanted, hosts_[host].name, inspection);
  return sites && !is_loopback_address(*sites) ? sites : std::nullopt;
}

ModelDescription Launch::agreed_model() const {
  std::vector<Copy> copies;
  for (const size_t host : members()) {
    if (const auto& model = findings_[host].model) copies.push_back({&hosts_[host].name, &*model});
  }
  const Copy& first = copies.at(0);
  ModelDescription description = first.model->description;
  for (const Copy& other : copies) {
    ModelDescription theirs = other.model->description;
    description.untied_head |= theirs.untied_head;
    // For a plan, only some hosts may have weights to look at.
    const auto lend_weights = [](const ModelDescription& from, ModelDescription& to) {
      if (to.stored_type) return;
      to.stored_type = from.stored_type;
      to.quantised_modules = from.quantised_modules;
      to.draft = from.draft;
    };
    lend_weights(theirs, description);
    lend_weights(description, theirs);
    if (!same_model(description, theirs)) {
      throw bad_input("The model in {} on {} differs from the one in {} on {}, in config.json or in its number type.",
                      other.model->folder, *other.host, first.model->folder, *first.host);
    }
  }
  check_same_weights(copies);
  return description;
}

std::vector<Placement> Launch::placements() const {
  std::vector<Placement> all;
  for (const size_t host : members()) std::ranges::copy(findings_[host].placements, std::back_inserter(all));
  return all;
}

JobPlan Launch::plan() const {
  const ModelDescription model = agreed_model();
  if (!model.stored_type) require_formats(findings_[members().front()].model.value());
  JobPlan plan = make_plan(model, placements(), order_.options.plan);
  if (order_.options.drill) check_drill(*order_.options.drill, plan);
  if (order_.pin && !plan.misfit) {
    const size_t leader = host_of(plan.leader());
    order_.pin->check_leader(hosts_[leader], findings_[leader].model.value());
  }
  return plan;
}

size_t Launch::host_of(int rank) const {
  size_t ranks = 0;
  const std::vector<size_t> hosts = members();
  return *std::ranges::find_if(hosts, [&](size_t host) {
    ranks += findings_[host].placements.size();
    return std::cmp_less(rank, ranks);
  });
}

JobPlanned Launch::announce(const JobPlan& plan) const {
  if (order_.goal != LaunchGoal::Run || plan.misfit || !pins_model()) return {plan, agreed_model(), devices()};
  const JobPin pin = make_pin(plan);
  return {plan, agreed_model(), devices(), pin, pin.model_digest()};
}

std::vector<AvoidedDevice> Launch::devices() const {
  std::vector<AvoidedDevice> all;
  for (const size_t host : members()) {
    std::ranges::move(devices_on_host(order_.options, hosts_[host], findings_[host].placements),
                      std::back_inserter(all));
  }
  return all;
}

JobPin Launch::make_pin(const JobPlan& plan) const {
  const ModelFound& leaders = findings_[host_of(plan.leader())].model.value();
  JobPin pin{.weight_hashes = leaders.weight_hashes, .leader_text_hashes = leaders.text_hashes};
  std::set<std::optional<int>> majors;
  for (const size_t host : members()) {
    const ModelFound& model = findings_[host].model.value();
    pin.copies.push_back({hosts_[host].name, hosts_[host].port, model.folder, model.text_hashes, model.adapter_folder});
    majors.insert(findings_[host].cuda_major);
  }
  if (majors.size() == 1) pin.cuda_major = *majors.begin();
  return pin;
}

bool Launch::asks_for_stage_across_hosts() const {
  std::vector<int> ranks;
  for (const size_t host : members()) ranks.push_back(static_cast<int>(findings_[host].placements.size()));
  return lockstep::asks_for_stage_across_hosts(order_.options.plan, ranks);
}

bool Launch::needs_nccl() const {
  const std::vector<Placement> all = placements();
  const PlanOptions& options = order_.options.plan;
  if (all.empty() || all.front().device.kind == DeviceKind::Cpu) return false;
  if (options.stages == std::ssize(all) || options.split.size() == all.size()) return false;
  return all.size() > members().size() || asks_for_stage_across_hosts();
}

bool Launch::nccl_encrypts() const { return std::ranges::all_of(placements(), &Placement::nccl_encrypts); }

bool Launch::gathers_across_hosts(const JobPlan& plan, size_t host) const {
  return std::ranges::any_of(plan.ranks, [&](const RankPlan& rank) {
    return std::cmp_equal(rank.host_index, host) && plan.spans_hosts(plan.stages[rank.stage].ranks);
  });
}

void Launch::forgo(const NcclFeature& feature) {
  forgone_.push_back(feature);
  if (feature != kPeerCopies) return;
  for (Findings& findings : findings_) {
    for (Placement& placement : findings.placements) placement.device.peer_link = LinkKind::HostMemory;
  }
}

bool Launch::does_without(const NcclFeature& feature) const {
  return std::ranges::count(forgone_, feature) > 0 || std::ranges::all_of(members(), [&](size_t host) {
           return has_turned_off(findings_[host].inspection.value().facts, feature);
         });
}

std::vector<Setting> Launch::nccl_environment(const JobPlan& plan, size_t host) const {
  const Findings& findings = findings_[host];
  const bool crosses = gathers_across_hosts(plan, host);
  std::vector<Setting> settings =
      nccl_defaults(findings.inspection.value(), crosses ? std::optional(findings.address) : std::nullopt);
  if (crosses && nccl_encrypts()) settings.insert(settings.end(), {{"NCCL_NET", "Socket"}, kRdma.turned_off()});
  for (const NcclFeature& feature : forgone_) settings.push_back(feature.turned_off());
  return settings;
}

std::vector<StartRanks> Launch::assign_ranks(const JobPlan& plan) const {
  std::vector<StartRanks> orders(hosts_.size());
  RankSpec spec{.plan = plan, .random_weights = order_.options.random_weights, .drill = order_.options.drill};
  for (const size_t host : members()) {
    const Findings& findings = findings_[host];
    if (findings.placements.empty()) continue;
    const Inventory& inventory = findings.inspection.value().inventory;
    // A rank with peers also has threads for its links, which then compete for a core.
    orders[host].crowded = plan.ranks.size() > 1 && 2 * ranks_on_machine(inventory.machine) > inventory.cores;
    orders[host].environment = library_settings(findings.libraries, findings.inspection.value().facts);
    if (uses_gpus(plan)) std::ranges::move(nccl_environment(plan, host), std::back_inserter(orders[host].environment));
    if (findings.cuda_major)
      orders[host].environment.push_back({kCudaBackendVariable, std::to_string(*findings.cuda_major)});
    spec.threads = threads_on(host);
    spec.model_folder = findings.model ? findings.model->folder : "";
    spec.adapter_folder = findings.model ? findings.model->adapter_folder : "";
    spec.draft_folder = findings.model ? findings.model->draft_folder : "";
    spec.access = {findings.address, order_.options.ports, key_};
    for (size_t slot = 0; slot < findings.placements.size(); ++slot, ++spec.rank) {
      spec.encrypts_nccl = nccl_encrypts() && plan.spans_hosts(plan.topology(spec.rank).peers());
      orders[host].ranks.push_back(spec);
    }
  }
  return orders;
}

int Launch::threads_on(size_t host) const {
  const Inventory& inventory = findings_[host].inspection.value().inventory;
  return std::max(1, inventory.cores / ranks_on_machine(inventory.machine));
}

int Launch::ranks_on_machine(const std::string& machine) const {
  int ranks = 0;
  for (const Findings& findings : findings_) {
    if (findings.inspection && findings.inspection->inventory.machine == machine) {
      ranks += static_cast<int>(findings.placements.size());
    }
  }
  return ranks;
}

std::optional<RankReady> Launch::ready(const JobPlan& plan, int rank, const RankReady& report) {
  if (rank == plan.leader()) leader_report_ = report;
  return ++ready_ranks_ == plan.ranks.size() ? std::optional(leader_report_) : std::nullopt;
}

Failure Launch::attribute(size_t host, Failure failure) const {
  failure.message = attribute(hosts_[host].name, failure.message);
  return failure;
}

std::string Launch::attribute(const std::string& host, const std::string& message) const {
  return order_.options.hostfile ? fmt::format("On {}: {}", host, message) : message;
}

}  // namespace lockstep
