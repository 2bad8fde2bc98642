#pragma once

#include <QObject>
#include <deque>
#include <stop_token>

#include "ui/item_models/log_model.h"
#include "ui/item_models/rank_model.h"
#include "ui/state/chat/conversation.h"
#include "ui/state/cluster/cluster.h"
#include "ui/state/cluster/hostfile_document.h"
#include "ui/state/job/history.h"
#include "ui/state/job/job.h"
#include "ui/state/page.h"
#include "ui/state/selection.h"
#include "ui/storage/documents.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {

/// Something to tell the user, above every page, until it is dismissed.
struct Message {
  Status status;
  QString offer;  ///< The text of a button, if there is something to do about it.
  std::function<void()> action;
};

/// The models that the pages share. Each may use those before it.
class Session : public QObject {
  Q_OBJECT

 private:
  std::deque<Message> messages_;  ///< First, since reading the settings may add to it.

 public:
  Session(Services world, JobOptions command_line);
  ~Session() override;

  const Services services;
  const JobOptions given;
  std::stop_source closing;  ///< For what runs on `slow`.
  Worker disk;
  Worker slow;  ///< For the network and other processes, which must not hold up the disk.
  Settings settings;
  DocumentStore profiles;
  DocumentStore conversations;
  LoginMemory secrets;  ///< Typed in this window, so that its checks, plans and launches ask for each only once.
  Job job;
  RankModel ranks;
  Selection selection;
  History history;
  LogModel log;
  Conversation conversation;
  HostfileDocument hostfile;
  Cluster cluster;

  void tell(Message message);
  void complain(const QString& heading, const QString& detail);

  /// The latest that has not been dismissed, or null.
  const Message* message() const { return messages_.empty() ? nullptr : &messages_.back(); }
  void dismiss_message();

  // These write a file that the user has named, and say how that went. The function is called off the GUI thread.
  void save_file(const QString& path, std::function<void(const std::filesystem::path&)> write);
  void export_file(const QString& path, std::function<std::string()> content);

 Q_SIGNALS:
  void message_changed();
  void page_wanted(lockstep::ui::Page page);

 private:
  Complaint complaint();
};

}  // namespace lockstep::ui
