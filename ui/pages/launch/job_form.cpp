#include "ui/pages/launch/job_form.h"

#include <QBoxLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QRadioButton>
#include <QScrollArea>

#include "ui/pages/launch/model_browser.h"
#include "ui/state/fields/job_fields.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/text/text_fields.h"

namespace lockstep::ui {

JobForm::JobForm(Session& session)
    : Card("Job"),
      session_(session),
      browsing_(session.services.make_controller, session.secrets),
      fields_(new QWidget),
      model_(make_line_field(kStarterModel)),
      on_this_computer_(new QRadioButton("This computer")),
      on_hosts_(new QRadioButton("Hosts")),
      hostfile_(make_label({}, "caption")),
      common_(new FieldForm(job_specs().first(kCommonJobSpecs), 2)),
      unfold_(make_button("More options", "link")),
      folded_(new FieldForm(job_specs().subspan(kCommonJobSpecs), 2)) {
  auto* layout = new QVBoxLayout(fields_);
  layout->setContentsMargins({});
  layout->setSpacing(kGap);
  layout->addLayout(make_model_row());
  layout->addLayout(make_place_rows());
  layout->addWidget(common_);
  layout->addWidget(unfold_, 0, Qt::AlignLeft);
  layout->addWidget(folded_);
  if (session.given.drill) layout->addWidget(make_paragraph("From the command line: --inject", "caption"));
  layout->addStretch(1);
  body()->addWidget(make_scrolling(fields_), 1);

  on_this_computer_->setChecked(true);
  unfold_->setCheckable(true);
  folded_->hide();
  const auto follow_fold = [this] {
    const qsizetype set = folded_->values().size();
    folded_->setVisible(unfold_->isChecked());
    unfold_->setText(unfold_->isChecked() ? "Fewer options"
                     : set > 0            ? phrase("More options ({} set)", set)
                                          : "More options");
  };
  connect(unfold_, &QPushButton::toggled, this, follow_fold);
  connect(folded_, &FieldForm::changed, this, follow_fold);
  connect(model_, &QLineEdit::textChanged, this, &JobForm::changed);
  connect(model_, &QLineEdit::editingFinished, this, [this] {
    model_->setModified(false);
    Q_EMIT changed();
  });
  for (FieldForm* form : {common_, folded_}) connect(form, &FieldForm::changed, this, &JobForm::changed);
  connect(on_hosts_, &QRadioButton::toggled, this, &JobForm::refresh);
  connect(&session.cluster, &Cluster::changed, this, &JobForm::refresh);
  // Whoever opens or edits a hostfile presumably means to run on it.
  for (const auto signal : {&HostfileDocument::synchronized, &HostfileDocument::edited}) {
    connect(&session.hostfile, signal, on_hosts_, [this] { on_hosts_->setChecked(true); });
  }
  refresh();
}

QLayout* JobForm::make_model_row() {
  model_->setAccessibleName("Model");
  model_->setPlaceholderText("owner/name, a folder or a GGUF file");
  model_->setToolTip("A name on the Hugging Face hub, with a tag such as :Q4_K_M for GGUF, or a path on the hosts");
  QPushButton* button = make_button("Browse…", "link");
  connect(button, &QPushButton::clicked, this, &JobForm::browse);
  auto* layout = new QVBoxLayout;
  layout->setSpacing(2);
  layout->addLayout(row_of({make_label("Model", "caption"), nullptr, button}));
  layout->addWidget(model_);
  return layout;
}

QLayout* JobForm::make_place_rows() {
  hostfile_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
  QHBoxLayout* hosts = row_of({on_hosts_, hostfile_});
  hosts->setStretch(1, 1);
  auto* layout = new QVBoxLayout;
  layout->setSpacing(5);
  layout->addWidget(make_label("Run on", "caption"));
  layout->addWidget(on_this_computer_);
  layout->addLayout(hosts);
  return layout;
}

void JobForm::browse() {
  JobOptions where = options_for_probes();
  QStringList hosts;
  if (const HostfileDocument& hostfile = session_.hostfile; hostfile.obstacle().isEmpty() && !hostfile.modified()) {
    where.hostfile = hostfile.path().toStdString();
    for (const Host& host : hostfile.parsed().hosts) hosts.push_back(to_qt(host.name));
  }
  (new ModelBrowser(this, browsing_, where, hosts, [this](const QString& model) { model_->setText(model); }))->open();
}

FieldValues JobForm::values() const {
  FieldValues values = common_->values();
  values.insert(folded_->values());
  put(values, kModelKey, model_->text().trimmed());
  if (!uses_hostfile()) return values;
  values.remove("ranks");
  put(values, kHostfileKey, session_.hostfile.path());
  put(values, kIncludeKey, to_qt(session_.cluster.filter().include));
  return values;
}

void JobForm::set_values(const FieldValues& values, const std::optional<HostFilter>& filter,
                         const std::function<void()>& done) {
  model_->setText(values.value(kModelKey, kStarterModel));
  common_->set_values(values);
  folded_->set_values(values);
  unfold_->setChecked(!folded_->values().empty());
  (values.contains(kHostfileKey) ? on_hosts_ : on_this_computer_)->setChecked(true);
  if (!values.contains(kHostfileKey)) return done ? done() : void();
  const HostFilter chosen = filter.value_or(HostFilter{.include = values.value(kIncludeKey).toStdString()});
  session_.hostfile.open(values.value(kHostfileKey), [this, chosen, done] {
    try {
      session_.cluster.apply(chosen);
      if (done) done();
    } catch (const Error& error) {
      session_.complain("The choice of hosts does not fit the hostfile", error.what());
    }
  });
}

JobOptions JobForm::options() const {
  JobOptions job = read_job(values(), session_.given);
  job.hostfile.reset();
  if (uses_hostfile()) job.hostfile = session_.hostfile.path().toStdString();
  if (uses_hostfile() || session_.given.hostfile)
    job.filter = uses_hostfile() ? session_.cluster.filter() : HostFilter{};
  return job;
}

JobOptions JobForm::options_for_probes() const {
  FieldValues sound = values();
  sound.removeIf([](const FieldValues::iterator& field) {
    return !QStringList{kModelKey, "lora", "draft-model", "device", "ssh-config", "random-weights", "copy-libraries"}
                .contains(field.key());
  });
  return read_job(sound, {});
}

bool JobForm::uses_hostfile() const { return on_hosts_->isChecked(); }

void JobForm::run_on_this_computer() { on_this_computer_->setChecked(true); }

bool JobForm::is_typing_model() const { return model_->hasFocus() && model_->isModified(); }

QString JobForm::obstacle() const {
  if (model_->text().trimmed().isEmpty()) return "Name a model first.";
  try {
    options();
  } catch (const Error& error) {
    return error.what();
  }
  return uses_hostfile() ? session_.cluster.obstacle() : QString();
}

void JobForm::set_locked(bool locked) {
  fields_->setDisabled(locked);
  setFocusProxy(locked ? nullptr : model_);
}

void JobForm::refresh() {
  common_->control("ranks")->setDisabled(uses_hostfile());
  const HostfileDocument& hostfile = session_.hostfile;
  const bool blank = hostfile.path().isEmpty() && !hostfile.modified();
  hostfile_->setText(blank ? "Add some on the Cluster page" : session_.cluster.summary() + " · " + hostfile.name());
  Q_EMIT changed();
}

}  // namespace lockstep::ui
