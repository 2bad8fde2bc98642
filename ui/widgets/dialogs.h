#pragma once

#include <QString>
#include <functional>
#include <optional>
#include <vector>

class QWidget;

// No dialog here blocks: each returns at once, and calls back.
namespace lockstep::ui {

struct Choice {
  QString text;
  std::function<void()> action;
};

/// The last choice is the safe one: the default, and what closing the dialog means.
QWidget* ask(QWidget* parent, const QString& question, const QString& explanation, const std::vector<Choice>& choices);

enum class PathKind : uint8_t { FileToOpen, FileToSave, Folder };

/// `picked` is not called if the user backs out.
void pick_path(QWidget* parent, const QString& title, PathKind kind, const QString& suggestion,
               const std::function<void(const QString&)>& picked);

struct TextQuestion {
  QString question;
  QString explanation;
  QString caption;  ///< Of the field.
  QString accept;   ///< The button's text.
  QString suggestion;
  bool secret = false;
};

/// `answered` gets nothing if the user backs out.
QWidget* ask_text(QWidget* parent, const TextQuestion& question,
                  const std::function<void(const std::optional<QString>&)>& answered);

}  // namespace lockstep::ui
