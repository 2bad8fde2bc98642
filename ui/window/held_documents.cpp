#include "ui/window/held_documents.h"

#include "ui/state/session.h"
#include "ui/widgets/dialogs.h"

namespace lockstep::ui {

bool holds_documents(const Session& session) {
  return !session.conversations.trouble().isEmpty() || !session.profiles.trouble().isEmpty();
}

void settle_documents(QWidget* window, Session& session, const std::function<void()>& settled) {
  if (!holds_documents(session)) return settled();
  const auto save_in = [window, &session, settled](const std::optional<std::filesystem::path>& folder) {
    session.profiles.save_held(folder, {});
    session.conversations.save_held(folder,
                                    [window, &session, settled] { settle_documents(window, session, settled); });
  };
  const auto save_elsewhere = [window, save_in] {
    pick_path(window, "Choose a folder on another disk", PathKind::Folder, {},
              [save_in](const QString& folder) { save_in(folder.toStdString()); });
  };
  const auto discard = [&session, settled] {
    session.profiles.discard_held();
    session.conversations.discard_held();
    settled();
  };
  const QString& conversations = session.conversations.trouble();
  const QString& profiles = session.profiles.trouble();
  ask(window,
      conversations.isEmpty() ? "A profile is not saved"
      : profiles.isEmpty()    ? "A conversation is not saved"
                              : "A conversation and a profile are not saved",
      (conversations + "\n" + profiles).trimmed(),
      {{"Try again", [save_in] { save_in(std::nullopt); }},
       {"Save elsewhere…", save_elsewhere},
       {"Discard", discard},
       {"Cancel"}});
}

}  // namespace lockstep::ui
