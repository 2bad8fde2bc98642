#include "ui/state/cluster/cluster.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/base/units.h"
#include "engine/cluster/hostfile/host_names.h"
#include "ui/state/cluster/hostfile_document.h"
#include "ui/state/cluster/hostfile_edits.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

bool is_busy(const HostFindings& findings) { return findings.status.icon == Icon::Busy; }

Status outcome(const HostFindings& findings, LaunchGoal goal) {
  const auto worst = std::ranges::max_element(findings.checks, {}, &HostCheck::outcome);
  if (worst != findings.checks.end() && worst->outcome != CheckOutcome::Passed) {
    Status status = check_status(*worst);
    status.word += ": " + to_qt(worst->name);
    return status;
  }
  if (!findings.inventory) return {Icon::Unknown, Tone::Muted, "No answer"};
  return {Icon::Check, Tone::Good,
          goal == LaunchGoal::Check && findings.checks.size() > 1 ? "All passed" : "Reachable"};
}

QString devices_text(const Inventory& inventory) {
  const DeviceInfo& first = inventory.devices.front();
  if (first.kind == DeviceKind::Cpu) return phrase("No GPU, {}", counted(inventory.cores, "core"));
  const bool alike =
      std::ranges::count(inventory.devices, first.name, &DeviceInfo::name) == std::ssize(inventory.devices);
  return alike ? phrase("{} × {}", inventory.devices.size(), first.name)
               : to_qt(counted(inventory.devices.size(), "GPU"));
}

}  // namespace

Status check_status(const HostCheck& check) {
  const QString detail = to_qt(check.remedy.empty() ? check.detail : check.detail + "\n" + check.remedy);
  if (check.outcome == CheckOutcome::Failed) return {Icon::Cross, Tone::Bad, "Failed", detail};
  if (check.outcome == CheckOutcome::Warning) return {Icon::Alert, Tone::Warning, "Warning", detail};
  return {Icon::Check, Tone::Good, "Passed", detail};
}

Cluster::Cluster(HostfileDocument& hostfile, ControllerFactory ask_hosts, LoginMemory& secrets)
    : TableModel({"Host", "User", "Port", "Slots", "State", "GPUs", "Free memory", "Version", "Last contact"}),
      hostfile_(hostfile),
      query_(std::move(ask_hosts), secrets) {
  connect(&hostfile, &HostfileDocument::changed, this, &Cluster::refresh);
  connect(&hostfile, &HostfileDocument::replaced, this, [this] {
    query_.stop();
    unticked_.clear();
    findings_.clear();
  });
  connect(&query_, &HostQuery::received, this, &Cluster::follow_probe);
}

bool Cluster::needs_consent() const {
  return std::ranges::any_of(rows(), [](const ClusterRow& row) {
    return (!row.host.wrapper.empty() || !row.host.environment.empty()) && !row.findings.inventory;
  });
}

void Cluster::probe(JobOptions options, LaunchGoal goal) {
  goal_ = goal;
  options.hostfile = hostfile_.path().toStdString();
  options.ranks.reset();
  options.filter = {};
  options.drill.reset();
  for (const ClusterRow& row : rows()) {
    HostFindings& findings = findings_[row.host.name];
    findings.checks.clear();
    findings.status = {Icon::Busy, Tone::Accent, "Connecting"};
  }
  query_.start({std::move(options), goal},
               goal == LaunchGoal::Check ? HostQuery::Manner::Asking : HostQuery::Manner::Quiet);
  refresh();
}

void Cluster::note(const Event& event) {
  const auto* surveyed = std::get_if<HostSurveyed>(&event);
  if (surveyed == nullptr || surveyed->inventory.devices.empty()) return;
  HostFindings& findings = findings_[surveyed->host];
  findings.inventory = surveyed->inventory;
  findings.contact = QDateTime::currentDateTime();
  if (!is_busy(findings)) {
    std::erase_if(findings.checks, [](const HostCheck& check) { return check.name == "ssh" && !check.remedy.empty(); });
  }
  if (!is_busy(findings) || goal_ == LaunchGoal::Survey) findings.status = outcome(findings, goal_);
  refresh_soon();
}

void Cluster::follow_probe(const Event& event) {
  note(event);
  std::visit(Overloaded{
                 [&](const HostProgress& progress) {
                   HostFindings& findings = findings_[progress.host];
                   if (is_busy(findings) && progress.stage != HostStage::Prepared) {
                     findings.status = host_status({}, progress);
                   }
                 },
                 [&](const HostCheck& check) {
                   HostFindings& findings = findings_[check.host];
                   findings.checks.push_back(check);
                   if (check.outcome == CheckOutcome::Failed) findings.status = outcome(findings, goal_);
                 },
                 [&](const JobEnded& end) {
                   for (auto& [name, findings] : findings_) {
                     if (end.failure && is_busy(findings) && findings.checks.empty()) {
                       findings.checks.push_back({name, "start", CheckOutcome::Failed, end.failure->message});
                     }
                     if (is_busy(findings)) findings.status = outcome(findings, goal_);
                   }
                 },
                 [](const auto&) {},
             },
             event);
  const bool all_answered = std::ranges::none_of(findings_, [](const auto& entry) { return is_busy(entry.second); });
  if (goal_ == LaunchGoal::Survey && all_answered) query_.stop();
  refresh_soon();
}

std::vector<int> Cluster::slots_of(const ClusterRow& row) const {
  if (row.host.slots) return *row.host.slots;
  std::vector<int> slots(row.findings.inventory ? row.findings.inventory->devices.size() : 0);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

/// Nothing if all are ticked.
std::optional<std::vector<int>> Cluster::ticked_slots(const ClusterRow& row) const {
  if (!is_ticked(row.host, -1)) return std::vector<int>{};
  const auto unticked = unticked_.lower_bound({row.host.name, 0});
  if (unticked == unticked_.end() || unticked->first != row.host.name) return std::nullopt;
  std::vector<int> slots = slots_of(row);
  if (slots.empty()) {  // A filter has chosen among GPUs that have not been counted.
    slots.resize(kMaxSlots);
    std::iota(slots.begin(), slots.end(), 0);
  }
  if (std::erase_if(slots, [&](int slot) { return !is_ticked(row.host, slot); }) == 0) return std::nullopt;
  return slots;
}

void Cluster::tick(const Host& host, int slot, bool ticked) {
  if (ticked) {
    unticked_.erase({host.name, slot});
    unticked_.erase({host.name, -1});
  } else {
    unticked_.emplace(host.name, slot);
  }
  refresh();
}

void Cluster::apply(const HostFilter& filter) {
  const std::vector<Host> kept = apply_filter(hostfile_.parsed().hosts, filter);
  unticked_.clear();
  for (const Host& host : hostfile_.parsed().hosts) {
    const auto found = std::ranges::find(kept, host.name, &Host::name);
    if (found != kept.end() && found->slots == host.slots) continue;
    if (found == kept.end()) unticked_.emplace(host.name, -1);
    for (int slot = 0; slot < kMaxSlots; ++slot) {
      if (found == kept.end() || !found->slots || !std::ranges::binary_search(*found->slots, slot)) {
        unticked_.emplace(host.name, slot);
      }
    }
  }
  refresh();
}

HostFilter Cluster::filter() const {
  QStringList terms;
  bool filtered = false;
  for (const ClusterRow& row : rows()) {
    const std::optional<std::vector<int>> slots = ticked_slots(row);
    filtered = filtered || slots;
    const QString name = to_qt(row.host.name);
    QStringList numbers;
    for (const int slot : slots.value_or(std::vector<int>{})) numbers.push_back(QString::number(slot));
    if (!slots) terms.push_back(name);
    if (!numbers.empty()) terms.push_back((name.contains(':') ? "[" + name + "]" : name) + ":" + numbers.join(','));
  }
  return {.include = filtered ? terms.join('@').toStdString() : ""};
}

QString Cluster::summary() const {
  size_t hosts = 0;
  size_t ranks = 0;
  bool all_counted = true;
  for (const ClusterRow& row : rows()) {
    const std::optional<std::vector<int>> ticked = ticked_slots(row);
    const size_t slots = ticked ? ticked->size() : slots_of(row).size();
    if (ticked && slots == 0) continue;
    ++hosts;
    ranks += slots;
    all_counted = all_counted && slots > 0;
  }
  return to_qt(counted(hosts, "host") + (all_counted ? ", " + counted(ranks, "rank") : ""));
}

QString Cluster::obstacle() const {
  if (QString reason = hostfile_.obstacle(); !reason.isEmpty()) return reason;
  const auto is_unused = [this](const ClusterRow& row) { return ticked_slots(row) == std::vector<int>{}; };
  return std::ranges::all_of(rows(), is_unused) ? "No slot is ticked. Tick some on the Cluster page." : QString();
}

Qt::ItemFlags Cluster::flags(const QModelIndex& index) const {
  return TableModel::flags(index).setFlag(Qt::ItemIsEditable, index.isValid() && index.column() <= SlotsColumn);
}

bool Cluster::setData(const QModelIndex& index, const QVariant& value, int role) {
  if (role != Qt::EditRole || !flags(index).testFlag(Qt::ItemIsEditable)) return false;
  try {
    hostfile_.edit(with_host_field(hostfile_.text().toPlainText(), index.row(), static_cast<HostField>(index.column()),
                                   value.toString()));
    return true;
  } catch (const Error& error) {
    Q_EMIT edit_refused(error.what());
    return false;
  }
}

QString Cluster::text(const ClusterRow& row, int column) const {
  const std::optional<Inventory>& inventory = row.findings.inventory;
  if (column == SlotsColumn) {
    const std::optional<std::vector<int>> ticked = ticked_slots(row);
    const QString all = row.host.slots ? QString::number(row.host.slots->size()) : "every GPU";
    return ticked ? phrase("{} of ", ticked->size()) + (row.host.slots ? all : "all") : all;
  }
  if (column < SlotsColumn) {
    const QString value = extra(row, column, Qt::EditRole).toString();
    return value.isEmpty() ? "default" : value;
  }
  if (column == StatusColumn) return row.findings.status.word;
  if (!inventory) return column == ContactColumn ? "never" : "unknown";
  if (column == DevicesColumn) return devices_text(*inventory);
  if (column == VersionColumn) return to_qt(inventory->version);
  if (column == ContactColumn) return row.findings.contact.toString("HH:mm:ss");
  int64_t free_bytes = 0;
  for (const DeviceInfo& device : inventory->devices) free_bytes += device.free_bytes;
  return to_qt(format_bytes(free_bytes));
}

QVariant Cluster::extra(const ClusterRow& row, int column, int role) const {
  if (role == Qt::ToolTipRole) {
    if (column <= SlotsColumn) return "Double-click or press F2 to edit";
    return plain_tip(column == StatusColumn ? row.findings.status.detail : text(row, column));
  }
  return role == Qt::EditRole && column <= SlotsColumn ? host_fields(row.host).at(column) : QVariant();
}

/// Once for a batch of events: each host sends several, and a refresh takes time for every host.
void Cluster::refresh_soon() {
  if (!std::exchange(outdated_, true)) QMetaObject::invokeMethod(this, &Cluster::refresh, Qt::QueuedConnection);
}

void Cluster::refresh() {
  outdated_ = false;
  std::vector<ClusterRow> hosts;
  for (const Host& host : hostfile_.parsed().hosts) {
    const auto found = findings_.find(host.name);
    hosts.push_back({host, found == findings_.end() ? HostFindings{} : found->second});
  }
  set_rows(std::move(hosts));
  Q_EMIT changed();
}

}  // namespace lockstep::ui
