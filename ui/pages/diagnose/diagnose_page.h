#pragma once

#include <QTimer>
#include <QWidget>

#include "ui/item_models/incident_list.h"
#include "ui/item_models/standing.h"
#include "ui/pages/menus.h"
#include "ui/state/job/audit.h"

class QComboBox;
class QPushButton;
class QStackedLayout;
class QTableView;

namespace lockstep::ui {

class Card;
class EvidenceView;
class Notice;
struct JobCommands;

/// Where the ranks stand, their latest collectives and the evidence: of the live job, or at an earlier verdict.
class DiagnosePage : public QWidget {
 public:
  DiagnosePage(Session& session, const Menus& menus, const JobCommands& commands);
  ~DiagnosePage() override;

  IncidentList& incidents() { return incidents_; }

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  void add_commands(QMenu& menu);
  Card* make_groups_card();
  Card* make_grid_card();
  Card* make_evidence_card(const JobCommands& commands);
  void list_cases();
  void show_audit();
  void refresh();

  Session& session_;
  IncidentList incidents_;
  Audit audit_;
  GroupModel groups_;
  CollectiveGrid grid_;
  QTimer pace_;
  QModelIndex odd_cell_;  ///< The one last scrolled into view.
  QComboBox* cases_;
  Notice* audit_notice_;
  QPushButton* end_audit_;
  QTableView* group_table_;
  QTableView* grid_table_;
  EvidenceView* evidence_;
  QWidget* content_ = nullptr;
  QStackedLayout* content_or_hint_;
  QAction* copy_ = nullptr;
  QAction* save_ = nullptr;
  QAction* trace_ = nullptr;
  QAction* open_ = nullptr;
  QAction* start_audit_ = nullptr;
};

}  // namespace lockstep::ui
