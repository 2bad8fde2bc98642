#include "engine/controller/launch.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "engine/base/json.h"

namespace lockstep {
namespace {

/// Line ends and the order of keys may differ between two copies of one model.
bool same_model(const ModelDescription& one, const ModelDescription& other) {
  return one.stored_type == other.stored_type &&
         (one.config_json == other.config_json ||
          parse_settings_json(one.config_json, "config.json") == parse_settings_json(other.config_json, "config.json"));
}

// Hosts with different bytes would each compute a sound slice of a model that nobody has.
void check_same_weights(const std::vector<Host>& hosts, const std::vector<const ModelFound*>& copies) {
  const auto support = [&](const ModelFound* copy) {
    return std::ranges::count(copies, copy->weight_hashes, &ModelFound::weight_hashes);
  };
  const auto usual = std::ranges::max_element(copies, {}, support);
  for (size_t host = 0; host < copies.size(); ++host) {
    const std::vector<FileHash>& own = copies[host]->weight_hashes;
    const auto [ours, theirs] = std::ranges::mismatch(own, (*usual)->weight_hashes);
    if (ours == own.end() && theirs == (*usual)->weight_hashes.end()) continue;
    throw bad_input("{} in {} on {} differs from the copy on {}. One is damaged, or of another model: copy it again.",
                    ours != own.end() ? ours->name : theirs->name, copies[host]->folder, hosts[host].name,
                    hosts[usual - copies.begin()].name);
  }
}

}  // namespace

Launch::Launch(LaunchJob order)
    : order_(std::move(order)), hosts_(job_hosts(order_.options)), findings_(hosts_.size()) {
  // An agent behind SSH starts in the home folder, not in this one.
  std::string& model = order_.options.model;
  std::error_code absent;
  if (std::filesystem::is_directory(model, absent)) model = std::filesystem::absolute(model);
}

InspectHost Launch::connected(size_t host, std::string address) {
  findings_[host].address = std::move(address);
  return {order_.options.device, hosts_[host].environment};
}

FindModel Launch::inspected(size_t host, Inventory inventory) {
  if (inventory.version != LOCKSTEP_VERSION) {
    throw environment_error("{} runs Lockstep {}, and this is {}. Use the lockstep-node of this build.",
                            hosts_[host].name, inventory.version, LOCKSTEP_VERSION);
  }
  findings_[host].placements = place_on_host(order_.options, hosts_[host], inventory.devices);
  findings_[host].inventory = std::move(inventory);
  if (order_.options.random_weights) return {order_.options.model, WeightNeed::None};
  if (order_.goal == LaunchGoal::Plan) return {order_.options.model, WeightNeed::IfPresent};
  return {order_.options.model, WeightNeed::Required, hosts_.size() > 1};
}

std::optional<JobPlan> Launch::found(size_t host, ModelFound model) {
  findings_[host].model = std::move(model);
  std::vector<const ModelFound*> copies;
  std::vector<Placement> placements;
  for (const Findings& findings : findings_) {
    if (!findings.model) return std::nullopt;
    copies.push_back(&*findings.model);
    std::ranges::copy(findings.placements, std::back_inserter(placements));
  }
  ModelDescription description = copies.front()->description;
  for (size_t other = 1; other < copies.size(); ++other) {
    ModelDescription theirs = copies[other]->description;
    // For a plan, only some hosts may have weights to look at.
    if (!description.stored_type) description.stored_type = theirs.stored_type;
    if (!theirs.stored_type) theirs.stored_type = description.stored_type;
    if (!same_model(description, theirs)) {
      throw bad_input("The model in {} on {} differs from the one in {} on {}, in config.json or in its number type.",
                      copies[other]->folder, hosts_[other].name, copies.front()->folder, hosts_.front().name);
    }
  }
  check_same_weights(hosts_, copies);
  JobPlan plan = make_plan(description, placements, order_.options.plan);
  if (order_.options.drill) check_drill(*order_.options.drill, plan);
  return plan;
}

std::vector<StartRanks> Launch::assign_ranks(const JobPlan& plan) const {
  std::vector<HostNetwork> networks(hosts_.size());
  for (size_t host = 0; host < hosts_.size(); ++host) {
    const Inventory& inventory = findings_[host].inventory;
    networks[host] = {hosts_[host].name, inventory.network, findings_[host].address, inventory.addresses};
  }
  const std::vector<std::string> addresses = choose_addresses(networks);

  std::vector<StartRanks> orders(hosts_.size());
  RankSpec spec{.plan = plan, .random_weights = order_.options.random_weights, .drill = order_.options.drill};
  for (size_t host = 0; host < hosts_.size(); ++host) {
    const Findings& findings = findings_[host];
    const int neighbours = ranks_on_machine(findings.inventory.machine);
    // A rank with peers also has a thread for its links, which then competes for a core.
    orders[host].crowded = plan.ranks.size() > 1 && 2 * neighbours > findings.inventory.cores;
    spec.threads = std::max(1, findings.inventory.cores / neighbours);
    spec.model_folder = findings.model.value().folder;
    spec.address = addresses[host];
    for (size_t slot = 0; slot < findings.placements.size(); ++slot, ++spec.rank) orders[host].ranks.push_back(spec);
  }
  return orders;
}

int Launch::ranks_on_machine(const std::string& machine) const {
  int ranks = 0;
  for (const Findings& findings : findings_) {
    if (findings.inventory.machine == machine) ranks += static_cast<int>(findings.placements.size());
  }
  return ranks;
}

std::optional<RankReady> Launch::ready(const JobPlan& plan, int rank, const RankReady& report) {
  if (rank == plan.leader()) leader_report_ = report;
  return ++ready_ranks_ == plan.ranks.size() ? std::optional(leader_report_) : std::nullopt;
}

Failure Launch::attribute(size_t host, Failure failure) const {
  if (order_.options.hostfile) failure.message = fmt::format("On {}: {}", hosts_[host].name, failure.message);
  return failure;
}

}  // namespace lockstep
