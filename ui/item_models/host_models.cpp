#include "ui/item_models/host_models.h"

#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {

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
