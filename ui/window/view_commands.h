#pragma once

class QMainWindow;
class QMenu;

// What concerns the window as a whole: its theme, its layout, and finding its commands.
namespace lockstep::ui {

class Settings;

/// Applies the theme that was chosen last.
void restore_theme(const Settings& settings);
void add_theme_commands(QMenu& menu, Settings& settings);

/// Restores the window's size and its named splitters, keeps the splitters as they move, and adds the command that
/// resets both. Call it once the pages are in the window.
void restore_layout(QMainWindow& window, QMenu& menu, Settings& settings);
void keep_geometry(const QMainWindow& window, Settings& settings);

/// Finds any command of the menu bar by name. One that is disabled says why.
void add_command_palette(QMainWindow& window, QMenu& menu);

}  // namespace lockstep::ui
