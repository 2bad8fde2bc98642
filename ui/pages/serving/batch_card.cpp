#include <QBoxLayout>
#include <QLineEdit>
#include <QMenu>
#include <QProgressBar>
#include <QPushButton>
#include <QTableView>
#include <algorithm>

#include "engine/inference/hub/hub_settings.h"
#include "engine/job/daemon/client.h"
#include "ui/pages/serving/serving_cards.h"
#include "ui/state/fields/sampling_fields.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/text/text_fields.h"

namespace lockstep::ui {
namespace {

constexpr size_t kBatchSamplingSpecs = 8;

std::span<const FieldSpec> batch_specs() {
  static const std::vector<FieldSpec> specs{
      {.key = "chat",
       .caption = "Prompts are chat messages",
       .tip = "Each goes through the model's chat template.",
       .kind = FieldKind::Flag},
      {.key = "watch",
       .caption = "Keep watching the folder",
       .tip = "New and changed files are answered too, until you stop it.",
       .kind = FieldKind::Flag},
      {.key = "system",
       .caption = "System message",
       .when_empty = "None",
       .tip = "For chat messages whose record has none of its own.",
       .columns = 2},
  };
  return specs;
}

class ErrorModel : public TableModel<BatchError> {
 public:
  explicit ErrorModel(QObject* owner) : TableModel({"File", "What went wrong"}) { setParent(owner); }
  using TableModel::set_rows;

 private:
  QString text(const BatchError& error, int column) const override {
    return to_qt(column == 0 ? error.origin : error.message);
  }
  QVariant extra(const BatchError& error, int column, int role) const override {
    return role == Qt::ToolTipRole ? plain_tip(text(error, column)) : QVariant();
  }
};

Status batch_status(const BatchSummary& batch, bool running) {
  if (batch.failure) return {Icon::Cross, Tone::Bad, "The batch has stopped", to_qt(batch.failure->message)};
  if (!batch.progress)
    return running ? Status{Icon::Busy, Tone::Accent, "Reading the input"} : Status{Icon::Stop, Tone::Muted, "Stopped"};
  const BatchProgress& progress = *batch.progress;
  Status status{Icon::Busy, Tone::Accent, progress.open > 0 ? "Answering" : "Watching"};
  if (!running)
    status = progress.open > 0 ? Status{Icon::Stop, Tone::Muted, "Stopped"} : Status{Icon::Check, Tone::Good, "Done"};
  status.detail = to_qt(lockstep::describe(progress));
  status.progress =
      1 - (static_cast<double>(progress.open) / static_cast<double>(std::max<int64_t>(progress.total(), 1)));
  return status;
}

class BatchCard : public Card {
 public:
  BatchCard(Session& session, QMenu& menu) : Card("Batch"), session_(session) {
    set_subtitle(R"(Answers a folder of {"id", "prompt"} files)");
    toggle_ = menu.addAction("Run batch", this, &BatchCard::toggle);
    header()->addWidget(make_button(toggle_, "primary"));
    auto* fields = new QVBoxLayout(fields_);
    fields->setContentsMargins({});
    fields->setSpacing(10);
    fields->addLayout(folder_row("Input folder", input_));
    fields->addLayout(folder_row("Output folder", output_));
    fields->addWidget(sampling_);
    fields->addWidget(flags_);
    output_->setPlaceholderText("What is finished there is skipped");
    input_->setPlaceholderText("Or a JSON Lines file");
    status_->setObjectName("batch status");
    bar_->setAccessibleName("Batch progress");
    bar_->setTextVisible(false);
    table_->setColumnWidth(0, 190);
    body()->addWidget(fields_);
    body()->addSpacing(4);
    body()->addWidget(bar_);
    body()->addWidget(status_);
    body()->addWidget(table_, 100);
    body()->addStretch(1);

    const FieldValues last = to_fields(session.settings.get("batch"));
    input_->setText(last.value("input"));
    output_->setText(last.value("output"));
    for (FieldForm* form : {sampling_, flags_}) {
      form->set_values(last);
      connect(form, &FieldForm::changed, this, &BatchCard::refresh);
    }
    for (QLineEdit* path : {input_, output_}) connect(path, &QLineEdit::textChanged, this, &BatchCard::refresh);
    connect(&session.job, &Job::changed, this, &BatchCard::refresh);
    refresh();
  }

 private:
  QLayout* folder_row(const QString& caption, QLineEdit* field) {
    QPushButton* choose = make_button("Choose…");
    choose->setAccessibleName("Choose the " + caption.toLower());
    connect(choose, &QPushButton::clicked, this, [this, caption, field] {
      pick_path(this, caption, PathKind::Folder, field->text(), [field](const QString& path) { field->setText(path); });
    });
    QHBoxLayout* row = row_of({});
    row->addLayout(captioned(caption, field), 1);
    row->addWidget(choose, 0, Qt::AlignBottom);
    return row;
  }

  const std::optional<BatchSummary>& batch() const { return session_.job.summary().batch; }

  bool running() const { return session_.job.state().active() && batch() && !batch()->ended; }

  QString obstacle() const {
    if (QString reason = text_obstacle(session_.job.state()); !reason.isEmpty()) return reason;
    if (input_->text().isEmpty() || output_->text().isEmpty()) return "Choose the input and output folders.";
    const FieldValues flags = flags_->values();
    if (const FieldReader read(flags, batch_specs()); !read.text("system").empty() && !read.flag("chat")) {
      return "A system message needs prompts that are chat messages.";
    }
    try {
      read_sampling(sampling_->values());
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }

  void toggle() {
    Q_EMIT session_.page_wanted(Page::Serve);
    if (running()) return session_.job.client().stop_batch();
    FieldValues values = sampling_->values();
    values.insert(flags_->values());
    values.insert({{"input", input_->text()}, {"output", output_->text()}});
    session_.settings.set("batch", to_json(values));
    const FieldReader read(values, batch_specs());
    const std::string system = read.text("system");
    session_.job.client().run_batch({.input = expand_home(read.text("input")),
                                     .output = expand_home(read.text("output")),
                                     .generation = read_sampling(values),
                                     .chat = read.flag("chat"),
                                     .watch = read.flag("watch"),
                                     .system = system.empty() ? std::nullopt : std::optional(system)});
  }

  void refresh() {
    const std::optional<BatchSummary>& summary = batch();
    const QString reason = running() ? QString() : obstacle();
    toggle_->setText(running() ? "Stop &batch" : "Run &batch");
    set_obstacle(toggle_, reason);
    fields_->setDisabled(running());
    const Status status = summary ? batch_status(*summary, running()) : Status{Icon::Info, Tone::Muted, reason};
    status_->set_status(status);
    bar_->setValue(qRound(100 * status.progress.value_or(0)));
    bar_->setHidden(!status.progress);
    errors_->set_rows(summary ? summary->errors : std::vector<BatchError>{});
    table_->setHidden(errors_->rows().empty());
  }

  Session& session_;
  QAction* toggle_ = nullptr;
  QWidget* fields_ = new QWidget;
  QLineEdit* input_ = make_line_field();
  QLineEdit* output_ = make_line_field();
  FieldForm* sampling_ = new FieldForm(sampling_specs().first(kBatchSamplingSpecs), 4);
  FieldForm* flags_ = new FieldForm(batch_specs(), 2);
  QProgressBar* bar_ = new QProgressBar;
  StatusNote* status_ = new StatusNote;
  ErrorModel* errors_ = new ErrorModel(this);
  QTableView* table_ = make_table(errors_, "Errors of the batch");
};

}  // namespace

QWidget* make_batch_card(Session& session, QMenu& menu) { return new BatchCard(session, menu); }

}  // namespace lockstep::ui
