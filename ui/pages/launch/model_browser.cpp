#include "ui/pages/launch/model_browser.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLineEdit>
#include <QTabBar>
#include <array>

#include "ui/state/cluster/cluster.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/login_questions.h"

namespace lockstep::ui {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 10> kSuggestions{{
    {kStarterModel, "Chat · runs on any CPU"},
    {"Qwen/Qwen3-0.6B", "Chat, with thinking"},
    {"Qwen/Qwen2.5-7B-Instruct", "Chat"},
    {"Qwen/Qwen2.5-32B-Instruct", "Chat"},
    {"mistralai/Mistral-7B-Instruct-v0.3", "Chat"},
    {"meta-llama/Llama-3.1-8B-Instruct", "Chat · needs HF_TOKEN"},
    {"meta-llama/Llama-3.1-70B-Instruct", "Chat · needs HF_TOKEN"},
    {"openai-community/gpt2", "Completion · runs on any CPU"},
    {"EleutherAI/gpt-j-6b", "Completion"},
    {"facebook/opt-1.3b", "Completion"},
}};

}  // namespace

ModelBrowser::ModelBrowser(QWidget* parent, HostQuery& query, JobOptions options, const QStringList& hosts,
                           std::function<void(const QString&)> picked)
    : Picker(parent, "Choose a model", {}),
      query_(query),
      options_(std::move(options)),
      picked_(std::move(picked)),
      source_(make_tabs("Source", {"Hub", "Cache", "Folders"})),
      host_(make_combo_box()) {
  host_->setAccessibleName("Host to browse");
  host_->setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Fixed);
  host_->setMinimumWidth(200);
  host_->addItem("This computer");
  host_->addItems(hosts);
  body()->insertLayout(1, row_of({source_, nullptr, host_}));
  new LoginQuestions(this, query);
  connect(&query, &HostQuery::received, this, &ModelBrowser::apply);
  connect(this, &QDialog::finished, &query, &HostQuery::stop);
  connect(host_, &QComboBox::currentIndexChanged, this, &ModelBrowser::connect_to_host);
  connect(source_, &QTabBar::currentChanged, this, [this] {
    search()->clear();
    search()->setFocus();
    if (!connecting_) connect_to_host();
    refresh();
  });
  refresh();
}

void ModelBrowser::connect_to_host() {
  JobOptions where = options_;
  where.filter = {};
  if (host_->currentIndex() == 0) {
    where.hostfile.reset();
  } else {
    where.filter.include = host_->currentText().toStdString();
  }
  connecting_ = true;
  listing_.reset();
  progress_ = {Icon::Busy, Tone::Accent, "Connecting"};
  query_.start({std::move(where), LaunchGoal::Survey}, HostQuery::Manner::Asking);
  refresh();
}

void ModelBrowser::apply(const Event& event) {
  if (const auto* surveyed = std::get_if<HostSurveyed>(&event)) {
    connected_host_ = surveyed->host;
    query_.send(ListFolder{connected_host_});
  } else if (const auto* listed = std::get_if<FolderListed>(&event)) {
    progress_ = listed->failure ? Status{Icon::Cross, Tone::Bad, to_qt(listed->failure->message)} : Status{};
    if (!listed->failure || !listing_) listing_ = *listed;
    if (source_->currentIndex() == Folders) search()->clear();
  } else if (const auto* check = std::get_if<HostCheck>(&event); check && check->outcome == CheckOutcome::Failed) {
    progress_ = check_status(*check);
  } else if (const auto* end = std::get_if<JobEnded>(&event)) {
    connecting_ = false;
    if (end->failure) progress_ = {Icon::Cross, Tone::Bad, to_qt(end->failure->message)};
  }
  refresh();
}

Pick ModelBrowser::model_pick(const QString& title, const QString& model, const QString& detail, Icon icon) const {
  return {title, detail, [picked = picked_, model] { picked(model); }, icon};
}

Pick ModelBrowser::folder_pick(const QString& title, const QString& path) {
  return {
      title, {}, [this, path] { query_.send(ListFolder{connected_host_, path.toStdString()}); }, Icon::Folder, true};
}

std::optional<Pick> ModelBrowser::pick_for(const QString& typed) {
  if (source_->currentIndex() == Hub && typed.contains('/') && !typed.endsWith('/')) {
    return model_pick(typed, typed, "As typed", Icon::Plus);
  }
  const bool is_path = typed.startsWith('/') || typed.startsWith('~');
  if (source_->currentIndex() == Folders && listing_ && is_path) return folder_pick("Go to " + typed, typed);
  return std::nullopt;
}

void ModelBrowser::refresh() {
  const int source = source_->currentIndex();
  host_->setEnabled(source != Hub);
  search()->setPlaceholderText(
      QStringList{"Filter, or type any owner/name", "Filter", "Filter, or type a path such as /data/models"}.at(
          source));
  std::vector<Pick> picks;
  Status status = progress_;
  const auto explain = [&](const QString& text) {
    if (status.word.isEmpty() || source == Hub) status = {Icon::Info, Tone::Muted, text};
  };
  if (source == Hub) {
    for (const auto& [name, detail] : kSuggestions) picks.push_back(model_pick(name, name, detail, Icon::Chat));
    explain("A model is downloaded from Hugging Face at its first launch.");
  } else if (listing_ && source == Cache) {
    for (const FolderEntry& model : listing_->cached_models) {
      picks.push_back(model_pick(to_qt(model.name), to_qt(model.path), {}, Icon::Chat));
    }
    explain(picks.empty() ? "Nothing has been downloaded there yet." : "These have been downloaded there.");
  } else if (listing_) {
    const std::filesystem::path here = listing_->path;
    if (here.has_relative_path()) picks.push_back(folder_pick("..", to_qt(here.parent_path().native())));
    for (const FolderEntry& entry : listing_->entries) {
      picks.push_back(entry.is_model ? model_pick(to_qt(entry.name), to_qt(entry.path), "Model", Icon::Chat)
                                     : folder_pick(to_qt(entry.name), to_qt(entry.path)));
    }
    explain(to_qt(listing_->path));
  }
  set_picks(std::move(picks), status);
}

}  // namespace lockstep::ui
