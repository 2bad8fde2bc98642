#include "ui/state/session.h"

#include "engine/os/files.h"

namespace lockstep::ui {
namespace {

constexpr size_t kMostMessages = 10;

bool is_profile(const QJsonObject& document) { return document["options"].isObject(); }

}  // namespace

Session::Session(Services world, JobOptions command_line)
    : services(std::move(world)),
      given(std::move(command_line)),
      settings(services.config_folder / "console.json", disk, complaint()),
      profiles(services.config_folder / "profiles", "profile", is_profile, disk, complaint()),
      conversations(services.data_folder / "conversations", "conversation", is_conversation, disk, complaint()),
      job(services),
      history(job),
      log(job),
      conversation(job, conversations),
      hostfile(disk, settings),
      cluster(hostfile, services.make_controller, secrets) {
  connect(&job, &Job::changed, this, [this] {
    ranks.show(job.state());
    if (selection.rank() >= ranks.rowCount()) selection.select(std::nullopt);
  });
  connect(&job, &Job::received, &cluster, &Cluster::note);
}

Session::~Session() { closing.request_stop(); }

Complaint Session::complaint() {
  return [this](const QString& heading, const QString& detail) { complain(heading, detail); };
}

void Session::tell(Message message) {
  // News of a success is soon outdated; a problem waits to be read.
  std::erase_if(messages_, [&](const Message& earlier) {
    return earlier.status.tone != Tone::Bad || one_line(earlier.status) == one_line(message.status);
  });
  if (messages_.size() == kMostMessages) messages_.pop_front();
  messages_.push_back(std::move(message));
  Q_EMIT message_changed();
}

void Session::complain(const QString& heading, const QString& detail) {
  tell({{Icon::Cross, Tone::Bad, heading, detail}});
}

void Session::dismiss_message() {
  if (!messages_.empty()) messages_.pop_back();
  Q_EMIT message_changed();
}

void Session::export_file(const QString& path, std::function<std::string()> content) {
  save_file(path,
            [content = std::move(content)](const std::filesystem::path& file) { write_private_file(file, content()); });
}

void Session::save_file(const QString& path, std::function<void(const std::filesystem::path&)> write) {
  disk.run(
      *this,
      [this, path, write = std::move(write)] {
        write(path.toStdString());
        return [this, path] { tell({{Icon::Check, Tone::Good, "Saved", path}}); };
      },
      [this](const QString& why) { complain("The file could not be saved", why); });
}

}  // namespace lockstep::ui
