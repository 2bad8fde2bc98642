#pragma once

#include "ui/state/cluster/host_query.h"
#include "ui/widgets/picker.h"

class QComboBox;
class QTabBar;

namespace lockstep::ui {

/// What a first launch runs.
inline constexpr const char* kStarterModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Picks a model from the hub, or from the cache or the folders of this computer or a host.
class ModelBrowser : public Picker {
 public:
  /// `hosts` are those of the hostfile in `options`, if it has one. `query` must outlive the dialog.
  ModelBrowser(QWidget* parent, HostQuery& query, JobOptions options, const QStringList& hosts,
               std::function<void(const QString&)> picked);

 private:
  enum Source : uint8_t { Hub, Cache, Folders };

  std::optional<Pick> pick_for(const QString& typed) override;
  Pick model_pick(const QString& title, const QString& model, const QString& detail, Icon icon) const;
  Pick folder_pick(const QString& title, const QString& path);
  void connect_to_host();
  void apply(const Event& event);
  void refresh();

  HostQuery& query_;
  JobOptions options_;
  std::function<void(const QString&)> picked_;
  QTabBar* source_;
  QComboBox* host_;
  bool connecting_ = false;  ///< Or connected.
  std::string connected_host_;
  std::optional<FolderListed> listing_;
  Status progress_;
};

}  // namespace lockstep::ui
