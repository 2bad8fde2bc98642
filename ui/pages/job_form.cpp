#include "ui/pages/job_form.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QGridLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QRadioButton>
#include <QSpinBox>
#include <QStyledItemDelegate>
#include <limits>

#include "ui/models/text.h"
#include "ui/pages/cluster_page.h"

namespace lockstep::ui {
namespace {

/// 0 stands for no value.
QSpinBox* make_count(std::optional<int> value, const QString& tip, int step = 1) {
  auto* box = new QSpinBox;
  box->setRange(0, std::numeric_limits<int>::max());
  box->setSpecialValueText("Automatic");
  box->setSingleStep(step);
  box->setValue(value.value_or(0));
  box->setToolTip(plain_tip(tip));
  box->setCorrectionMode(QAbstractSpinBox::CorrectToNearestValue);
  box->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  return box;
}

std::optional<int> count(const QSpinBox& box) { return box.value() > 0 ? std::optional(box.value()) : std::nullopt; }

QComboBox* make_combo_box() {
  auto* box = new QComboBox;
  box->setItemDelegate(new QStyledItemDelegate(box));  // The default one ignores the style sheet.
  return box;
}

/// `names` are in the order of the enumeration.
template <typename Enum>
QComboBox* make_choice(const QStringList& names, std::optional<Enum> value, const QString& tip) {
  auto* box = make_combo_box();
  box->addItem("Automatic");
  box->addItems(names);
  box->setCurrentIndex(value ? static_cast<int>(*value) + 1 : 0);
  box->setToolTip(plain_tip(tip));
  return box;
}

template <typename Enum>
std::optional<Enum> choice(const QComboBox& box) {
  return box.currentIndex() > 0 ? std::optional(static_cast<Enum>(box.currentIndex() - 1)) : std::nullopt;
}

/// The options in force that the form has no field for.
QStringList unshown_options(const JobOptions& job) {
  const std::initializer_list<std::pair<bool, const char*>> options{
      {!job.filter.include.empty(), "--include"},
      {!job.filter.exclude.empty(), "--exclude"},
      {job.filter.num_nodes.has_value(), "--num-nodes"},
      {job.filter.num_gpus.has_value(), "--num-gpus"},
      {job.plan.kv_tokens.has_value(), "--kv-tokens"},
      {job.plan.max_sequences.has_value(), "--max-sequences"},
      {job.plan.step_tokens.has_value(), "--step-tokens"},
      {job.plan.gpu_memory_bytes.has_value(), "--gpu-memory"},
      {job.ssh_config.has_value(), "--ssh-config"},
      {job.random_weights, "--random-weights"},
      {job.drill.has_value(), "--inject"},
  };
  QStringList names;
  for (const auto& [given, name] : options) {
    if (given) names.push_back(name);
  }
  return names;
}

}  // namespace

JobForm::JobForm(JobOptions given, const ClusterPage& cluster)
    : Card("Job"),
      given_(std::move(given)),
      cluster_(cluster),
      fields_(new QWidget),
      model_(make_combo_box()),
      on_this_computer_(new QRadioButton("This computer")),
      on_hosts_(new QRadioButton("The hosts of a hostfile")),
      ranks_(make_count(given_.ranks,
                        phrase("Automatic is a rank for each GPU, or {} on the CPU.", given_.default_cpu_ranks))),
      hostfile_(make_paragraph({}, "caption")),
      device_(make_choice({"CPU", "GPU (CUDA)"}, given_.device, "Automatic uses the GPUs of a host that has any.")),
      type_(make_choice({"float32", "bfloat16", "float16"}, given_.plan.type,
                        "Automatic is the type of the stored weights.")),
      context_(make_count(given_.plan.context, "The longest prompt and answer together, in tokens.", 512)),
      stages_(make_count(given_.plan.stages, "Pipeline stages: groups of ranks that each hold some of the layers.")) {
  auto* layout = new QVBoxLayout(fields_);
  layout->setContentsMargins(0, 4, 0, 0);
  layout->setSpacing(18);
  layout->addLayout(make_model_row());
  layout->addLayout(make_place_rows());
  layout->addLayout(make_option_rows());
  if (const QStringList names = unshown_options(given_); !names.empty()) {
    layout->addWidget(make_paragraph("From the command line: " + names.join(", "), "caption"));
  }
  body()->addWidget(fields_);
  body()->addStretch();

  (given_.hostfile ? on_hosts_ : on_this_computer_)->setChecked(true);
  connect(model_, &QComboBox::editTextChanged, this, &JobForm::changed);
  connect(on_hosts_, &QRadioButton::toggled, this, &JobForm::refresh);
  connect(&cluster, &ClusterPage::changed, this, &JobForm::refresh);
  connect(&cluster, &ClusterPage::chosen, on_hosts_, [this] { on_hosts_->setChecked(true); });
  refresh();
}

QLayout* JobForm::make_model_row() {
  model_->setEditable(true);
  model_->setCompleter(nullptr);
  model_->setInsertPolicy(QComboBox::NoInsert);
  model_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  model_->addItems({"HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"});
  model_->lineEdit()->setPlaceholderText("owner/name, or a folder");
  if (!given_.model.empty()) model_->setEditText(to_qt(given_.model));
  QPushButton* folder = make_button("Folder…");
  folder->setAccessibleName("Choose a model folder");
  connect(folder, &QPushButton::clicked, this, [this] {
    pick_path(this, "Choose a model folder", PathKind::Folder, {},
              [this](const QString& path) { model_->setEditText(path); });
  });

  auto* hint = new QHBoxLayout;
  hint->setSpacing(8);
  hint->addWidget(make_paragraph("A name on the Hugging Face hub, or a folder that every host has.", "caption"), 1);
  hint->addWidget(folder);
  QVBoxLayout* layout = captioned("Model", model_);
  layout->addSpacing(2);
  layout->addLayout(hint);
  return layout;
}

QLayout* JobForm::make_place_rows() {
  ranks_->setAccessibleName("Ranks on this computer");
  hostfile_->setContentsMargins(22, 0, 0, 0);
  auto* ranks = new QHBoxLayout;
  ranks->setSpacing(8);
  ranks->addWidget(make_label("Ranks", "caption"));
  ranks->addWidget(ranks_, 1);
  auto* grid = new QGridLayout;
  grid->setHorizontalSpacing(kGap);
  grid->setVerticalSpacing(4);
  grid->setColumnStretch(0, 1);
  grid->setColumnStretch(1, 1);
  grid->addWidget(make_label("Run on", "caption"), 0, 0);
  grid->addWidget(on_this_computer_, 1, 0);
  grid->addLayout(ranks, 1, 1);
  grid->addWidget(on_hosts_, 2, 0, 1, 2);
  grid->addWidget(hostfile_, 3, 0, 1, 2);
  return grid;
}

QLayout* JobForm::make_option_rows() {
  auto* grid = new QGridLayout;
  grid->setSpacing(kGap);
  grid->setColumnStretch(0, 1);
  grid->setColumnStretch(1, 1);
  grid->addLayout(captioned("Device", device_), 0, 0);
  grid->addLayout(captioned("Number type", type_), 0, 1);
  grid->addLayout(captioned("Context", context_), 1, 0);
  grid->addLayout(captioned("Stages", stages_), 1, 1);
  return grid;
}

JobOptions JobForm::options() const {
  JobOptions job = given_;
  job.model = model_->currentText().trimmed().toStdString();
  job.hostfile.reset();
  job.ranks.reset();
  if (uses_hostfile()) {
    job.hostfile = cluster_.path().toStdString();
  } else {
    job.ranks = count(*ranks_);
    if (given_.hostfile) job.filter = {};  // It chose among that file's hosts.
  }
  job.device = choice<DeviceKind>(*device_);
  job.plan.type = choice<DType>(*type_);
  job.plan.context = count(*context_);
  job.plan.stages = count(*stages_);
  return job;
}

bool JobForm::uses_hostfile() const { return on_hosts_->isChecked(); }

QString JobForm::obstacle() const {
  if (model_->currentText().trimmed().isEmpty()) return "Name a model first.";
  return uses_hostfile() ? cluster_.obstacle() : QString();
}

void JobForm::set_locked(bool locked) {
  fields_->setDisabled(locked);
  setFocusProxy(locked ? nullptr : model_);
}

void JobForm::refresh() {
  ranks_->setDisabled(uses_hostfile());
  const bool blank = cluster_.path().isEmpty() && !cluster_.modified();
  hostfile_->setText(blank ? "Write or open one on the Cluster page." : cluster_.name() + ": " + cluster_.summary());
  Q_EMIT changed();
}

}  // namespace lockstep::ui
