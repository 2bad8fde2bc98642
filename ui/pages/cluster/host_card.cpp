#include "ui/pages/cluster/host_card.h"

#include <QCheckBox>
#include <QGridLayout>
#include <QLabel>
#include <QScrollArea>
#include <QScrollBar>
#include <map>
#include <utility>

#include "engine/base/units.h"
#include "ui/state/cluster/cluster.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

QString slot_text(const ClusterRow& row, int slot) {
  const std::optional<Inventory>& inventory = row.findings.inventory;
  if (!inventory) return phrase("Slot {}", slot);
  if (inventory->devices.front().kind == DeviceKind::Cpu) return phrase("Slot {} · CPU", slot);
  if (slot >= std::ssize(inventory->devices)) return phrase("Slot {} · no such GPU", slot);
  const DeviceInfo& gpu = inventory->devices[slot];
  return phrase("{} · {} · {} of {} free", label(gpu), gpu.name, format_bytes(gpu.free_bytes),
                format_bytes(gpu.total_bytes));
}

}  // namespace

HostCard::HostCard(Cluster& cluster) : Card({}), cluster_(cluster), area_(make_scrolling(new QWidget)) {
  area_->setAccessibleName("Slots and checks of the host");
  area_->setFocusPolicy(Qt::TabFocus);
  body()->addWidget(area_, 1);
}

void HostCard::show_host(const ClusterRow* row) {
  QString content;
  if (row != nullptr) {
    content = to_qt(row->host.name);
    for (const int slot : cluster_.slots_of(*row)) content += slot_text(*row, slot);
    for (const HostCheck& check : row->findings.checks) content += one_line(check_status(check));
  }
  if (std::exchange(shown_, content) != content) {
    set_title(row == nullptr ? QString() : to_qt(row->host.name));
    area_->takeWidget()->deleteLater();
    area_->setWidget(row != nullptr ? make_details(*row)
                                    : new Placeholder(Icon::Check, "Slots and checks",
                                                      "A host's GPUs appear here to tick, with what its checks find."));
    area_->widget()->setAutoFillBackground(false);
  }
  for (QCheckBox* box : area_->findChildren<QCheckBox*>()) {
    box->setChecked(row != nullptr && cluster_.is_ticked(row->host, box->property("slot").toInt()));
  }
}

QWidget* HostCard::make_details(const ClusterRow& row) {
  auto* details = new QWidget;
  auto* layout = new QVBoxLayout(details);
  layout->setContentsMargins({});
  layout->setSpacing(7);
  layout->addWidget(make_label("Slots that jobs use", "caption"));
  const std::vector<int> slots = cluster_.slots_of(row);
  if (slots.empty()) layout->addWidget(make_paragraph("Every GPU. Press Refresh to list them.", "muted"));
  const bool has_gpus = row.findings.inventory && row.findings.inventory->devices.front().kind == DeviceKind::Cuda;
  const int columns = has_gpus ? 1 : 4;
  auto* grid = new QGridLayout;
  for (int column = 0; column < columns; ++column) grid->setColumnStretch(column, 1);
  layout->addLayout(grid);
  for (const int slot : slots) {
    auto* box = new QCheckBox(slot_text(row, slot).replace('&', "&&"));
    box->setProperty("slot", slot);
    box->setMinimumWidth(1);
    connect(box, &QCheckBox::clicked, this, [this, host = row.host, slot](bool on) { cluster_.tick(host, slot, on); });
    grid->addWidget(box, grid->count() / columns, grid->count() % columns);
  }
  layout->addSpacing(6);
  layout->addWidget(make_label("Checks", "caption"));
  std::multimap<CheckOutcome, HostCheck, std::greater<>> checks;  // The worst first.
  for (const HostCheck& check : row.findings.checks) checks.emplace(check.outcome, check);
  if (checks.empty()) layout->addWidget(make_paragraph("Press Test connections to check it, stage by stage.", "muted"));
  for (const auto& [outcome, check] : checks) {
    Status status = check_status(check);
    status.word += ": " + to_qt(check.name);
    auto* note = new StatusNote;
    note->set_status(status);
    layout->addWidget(note);
  }
  layout->addStretch(1);
  return details;
}

}  // namespace lockstep::ui
