#include "ui/models/host_models.h"

#include "engine/base/units.h"
#include "ui/models/text.h"
#include "ui/models/wording.h"

namespace lockstep::ui {

HostfileModel::HostfileModel() : TableModel({"Host", "User", "Port", "Slots", "Line"}) {}

QString HostfileModel::summary() const {
  size_t ranks = 0;
  for (const Host& host : rows()) {
    if (!host.slots) return to_qt(counted(rows().size(), "host"));
    ranks += host.slots->size();
  }
  return phrase("{}, {}", counted(rows().size(), "host"), counted(ranks, "rank"));
}

QString HostfileModel::text(const Host& host, int column) const {
  switch (column) {
    case NameColumn:
      return to_qt(host.name);
    case UserColumn:
      return to_qt(host.user.value_or("default"));
    case PortColumn:
      return host.port ? QString::number(*host.port) : "default";
    case SlotsColumn:
      return host.slots ? phrase("{} ({})", host.slots->size(), format_ranges(*host.slots)) : "every GPU";
    default:
      return QString::number(host.line);
  }
}

HostProgressModel::HostProgressModel() : TableModel({"Host", "State"}) {}

void HostProgressModel::show(const JobState& job) {
  std::vector<HostRow> hosts;
  hosts.reserve(job.hosts.size());
  for (const HostProgress& host : job.hosts) hosts.push_back({to_qt(host.host), host_status(job, host)});
  set_rows(std::move(hosts));
}

QString HostProgressModel::text(const HostRow& host, int column) const {
  return column == NameColumn ? host.name : (host.status.word + " " + host.status.detail).trimmed();
}

}  // namespace lockstep::ui
