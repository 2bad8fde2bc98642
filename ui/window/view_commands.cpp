#include "ui/window/view_commands.h"

#include <QActionGroup>
#include <QMainWindow>
#include <QMenuBar>
#include <QPointer>
#include <QSplitter>
#include <array>

#include "ui/storage/documents.h"
#include "ui/widgets/picker.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr const char* kThemeKey = "theme";
constexpr const char* kGeometryKey = "geometry";
constexpr QSize kDefaultSize(1280, 720);

struct ThemeChoice {
  Theme theme;
  const char* key;
  const char* name;
};

constexpr std::array<ThemeChoice, 3> kThemes{{{Theme::System, "system", "S&ystem theme"},
                                              {Theme::Light, "light", "L&ight theme"},
                                              {Theme::Dark, "dark", "Dar&k theme"}}};

Theme chosen_theme(const Settings& settings) {
  for (const ThemeChoice& choice : kThemes) {
    if (settings.get(kThemeKey) == choice.key) return choice.theme;
  }
  return Theme::System;
}

QString to_text(const QByteArray& state) { return QString::fromLatin1(state.toBase64()); }
QByteArray to_state(const QJsonValue& text) { return QByteArray::fromBase64(text.toString().toLatin1()); }

QString without_mnemonic(QString text) { return text.replace("&&", "\t").remove('&').replace('\t', '&'); }

void list_commands(const QMenu& menu, std::vector<Pick>& picks) {
  for (QAction* action : menu.actions()) {
    if (action->menu() != nullptr) list_commands(*action->menu(), picks);
    if (action->menu() != nullptr || action->isSeparator()) continue;
    const QString name = action->text().section('\t', 0, 0);
    Pick& pick = picks.emplace_back(Pick{without_mnemonic(menu.title() + " › " + name), action->statusTip()});
    if (!action->isEnabled()) continue;
    pick.detail = action->shortcut().toString(QKeySequence::NativeText) + action->text().section('\t', 1);
    pick.action = [command = QPointer(action)] {
      if (command != nullptr) command->trigger();
    };
  }
}

}  // namespace

void restore_theme(const Settings& settings) { apply_theme(chosen_theme(settings)); }

void add_theme_commands(QMenu& menu, Settings& settings) {
  auto* group = new QActionGroup(&menu);
  for (const ThemeChoice& choice : kThemes) {
    QAction* action = group->addAction(menu.addAction(choice.name, &menu, [&settings, choice] {
      settings.set(kThemeKey, choice.key);
      apply_theme(choice.theme);
    }));
    action->setCheckable(true);
    action->setChecked(choice.theme == chosen_theme(settings));
  }
}

void restore_layout(QMainWindow& window, QMenu& menu, Settings& settings) {
  if (!window.restoreGeometry(to_state(settings.get(kGeometryKey)))) window.resize(kDefaultSize);
  QAction* reset = menu.addAction("&Reset the layout", &window, [&window] {
    window.showNormal();
    window.resize(kDefaultSize);
  });
  for (QSplitter* splitter : window.findChildren<QSplitter*>()) {
    const QString key = "splitter " + splitter->objectName();
    const auto shares = splitter->property("shares").value<QList<int>>();
    if (settings.get(key).isString()) splitter->restoreState(to_state(settings.get(key)));
    QObject::connect(splitter, &QSplitter::splitterMoved, splitter,
                     [&settings, splitter, key] { settings.set(key, to_text(splitter->saveState())); });
    QObject::connect(reset, &QAction::triggered, splitter, [&settings, splitter, key, shares] {
      splitter->setSizes(shares);
      settings.set(key, {});
    });
  }
}

void keep_geometry(const QMainWindow& window, Settings& settings) {
  settings.set(kGeometryKey, to_text(window.saveGeometry()));
}

void add_command_palette(QMainWindow& window, QMenu& menu) {
  menu.addAction("&Find a command…", QKeySequence("Ctrl+Shift+P"), &window, [&window] {
    std::vector<Pick> picks;
    for (const QAction* entry : window.menuBar()->actions()) list_commands(*entry->menu(), picks);
    auto* palette = new Picker(&window, "Commands", "Type a part of a command's name");
    palette->set_picks(std::move(picks));
    palette->open();
  });
}

}  // namespace lockstep::ui
