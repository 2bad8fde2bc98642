#include "ui/pages/playground/token_dialog.h"

#include <QBoxLayout>
#include <QDialog>
#include <QLabel>
#include <QPushButton>
#include <cmath>

#include "ui/item_models/token_model.h"
#include "ui/state/session.h"
#include "ui/state/wording.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"

namespace lockstep::ui {
namespace {

class TokenDialog : public QDialog {
 public:
  TokenDialog(QWidget* parent, Job& job, std::span<const Turn> turns, int reply)
      : QDialog(parent), tokens_(job, turns, reply, [this] { note_->set_status(tokens_.status()); }) {
    setAttribute(Qt::WA_DeleteOnClose);
    setWindowTitle("Token probabilities");
    resize(780, 500);
    QTableView* table = make_table(&tokens_, "Token probabilities");
    table->setColumnWidth(TokenModel::TokenColumn, text_width("·a-rather-long-token"));
    table->setColumnWidth(TokenModel::ProbabilityColumn, text_width("100.0%") + 130);
    paint_column(table, TokenModel::ProbabilityColumn,
                 [this](QPainter& painter, QRectF cell, const QModelIndex& index) {
                   QRectF bar = band(take_left(cell, 90), 6);
                   paint_rounded(painter, bar, 3, border_color());
                   bar.setWidth(bar.width() * std::exp(tokens_.row(index).chosen.logprob));
                   paint_rounded(painter, bar, 3, color(Tone::Accent));
                   paint_figures(painter, cell.adjusted(0, 0, -kCellPadding, 0), index.data().toString(), font(),
                                 color(Tone::Text), Qt::AlignRight);
                 });
    QPushButton* close = make_button("Close", "quiet");
    connect(close, &QPushButton::clicked, this, &QDialog::reject);
    note_->setObjectName("token status");
    note_->set_status(tokens_.status());
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(14, 12, 14, 12);
    layout->addLayout(row_of({make_label(windowTitle(), "heading"), nullptr, close}));
    layout->addWidget(table, 1);
    layout->addWidget(note_);
    table->setFocus();
  }

 private:
  StatusNote* note_ = new StatusNote;
  TokenModel tokens_;
};

}  // namespace

void show_probabilities(QWidget* parent, Session& session, size_t turn, int reply) {
  const std::span turns = std::span(session.conversation.turns()).first(turn + 1);
  const char* heading = "There are no probabilities to show";
  QString obstacle = text_obstacle(session.job.state());
  if (!turns.back().replies.at(reply).figures) obstacle = "That answer was not finished.";
  if (!obstacle.isEmpty()) return session.tell({{Icon::Info, Tone::Accent, heading, obstacle}});
  try {
    (new TokenDialog(parent, session.job, turns, reply))->open();
  } catch (const Error& error) {
    session.complain(heading, error.what());  // The options of a saved conversation may have been edited.
  }
}

}  // namespace lockstep::ui
