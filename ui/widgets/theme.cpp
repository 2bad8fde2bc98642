#include "ui/widgets/theme.h"

#include <QApplication>
#include <QFile>
#include <QFontDatabase>
#include <QPalette>
#include <array>
#include <optional>
#include <utility>

// Outside any namespace, as Qt requires. It keeps the resources when they are linked from a static library.
static void load_resources() { Q_INIT_RESOURCE(console); }

namespace lockstep::ui {
namespace {

struct Shades {
  QRgb light;
  QRgb dark;
};

bool is_dark(const QPalette& palette) { return palette.color(QPalette::Window).lightness() < 128; }
QColor pick(Shades shades) { return is_dark(QApplication::palette()) ? shades.dark : shades.light; }
QColor role_color(QPalette::ColorRole role) { return QApplication::palette().color(role); }

QColor mix(const QColor& from, const QColor& to, float share) {
  const auto between = [share](float a, float b) { return a + ((b - a) * share); };
  return QColor::fromRgbF(between(from.redF(), to.redF()), between(from.greenF(), to.greenF()),
                          between(from.blueF(), to.blueF()));
}

QPalette make_palette(bool dark) {
  constexpr Shades kSurface{0xffffff, 0x1c2027};
  constexpr Shades kText{0x1b2028, 0xe6e9ee};
  constexpr Shades kAccent{0x3556d4, 0x8aa6ff};
  constexpr std::array<std::pair<QPalette::ColorRole, Shades>, 14> kRoles{{
      {QPalette::Window, {0xf4f5f8, 0x14171c}},
      {QPalette::Base, kSurface},
      {QPalette::Button, kSurface},
      {QPalette::ToolTipBase, kSurface},
      {QPalette::AlternateBase, {0xf0f2f6, 0x272c36}},
      {QPalette::Mid, {0xdfe3ea, 0x313844}},
      {QPalette::WindowText, kText},
      {QPalette::Text, kText},
      {QPalette::ButtonText, kText},
      {QPalette::ToolTipText, kText},
      {QPalette::PlaceholderText, {0x5f6977, 0x9aa4b3}},
      {QPalette::Highlight, kAccent},
      {QPalette::Link, kAccent},
      {QPalette::HighlightedText, {0xffffff, 0x10141c}},
  }};
  QPalette palette(QColor(dark ? kSurface.dark : kSurface.light));
  for (const auto& [role, shades] : kRoles) palette.setColor(role, dark ? shades.dark : shades.light);
  return palette;
}

QString make_style_sheet() {
  QFile file(":/console.qss");
  QString sheet = file.open(QIODevice::ReadOnly) ? QString::fromUtf8(file.readAll()) : QString();
  return sheet.replace("@base", surface_color().name())
      .replace("@fill", fill_color().name())
      .replace("@border", border_color().name())
      .replace("@edge", mix(border_color(), color(Tone::Muted), 0.2F).name())
      .replace("@bad", color(Tone::Bad).name())
      .replace("@text", color(Tone::Text).name())
      .replace("@muted", color(Tone::Muted).name())
      .replace("@faint", tint(Tone::Muted, 0.7F).name())
      .replace("@accent", color(Tone::Accent).name())
      .replace("@hover", mix(color(Tone::Accent), color(Tone::Text), 0.2F).name())
      .replace("@onaccent", role_color(QPalette::HighlightedText).name())
      .replace("@ticks", is_dark(QApplication::palette()) ? "dark" : "light")
      .replace("@tint", tint(Tone::Accent).name())
      .replace("@small", QString::number(small_font().pointSizeF()) + "pt");
}

/// Returns whether the desktop's own palette, which ours replaces, is dark.
bool set_up_style() {
  const bool dark = is_dark(QApplication::palette());
  load_resources();
  QApplication::setStyle("Fusion");
  QFont font = QApplication::font();
  if (QFontDatabase::hasFamily("Inter")) font.setFamilies({"Inter"});
  font.setPointSizeF(std::max(font.pointSizeF(), 9.75));
  QApplication::setFont(font);
  return dark;
}

}  // namespace

void apply_theme(Theme theme) {
  static const bool desktop_is_dark = set_up_style();
  static std::optional<Theme> applied;
  if (std::exchange(applied, theme) == theme) return;
  qApp->setStyleSheet({});  // While a sheet is in force, widgets keep the palette that they were polished with.
  QApplication::setPalette(make_palette(theme == Theme::System ? desktop_is_dark : theme == Theme::Dark));
  qApp->setStyleSheet(make_style_sheet());
}

QColor color(Tone tone) {
  switch (tone) {
    case Tone::Muted:
      return role_color(QPalette::PlaceholderText);
    case Tone::Accent:
      return role_color(QPalette::Highlight);
    case Tone::Good:
      return pick({0x12733f, 0x5fd196});
    case Tone::Warning:
      return pick({0x935700, 0xf0b95a});
    case Tone::Bad:
      return pick({0xbd2530, 0xff8a8f});
    case Tone::Text:
      break;
  }
  return role_color(QPalette::Text);
}

QColor surface_color() { return role_color(QPalette::Base); }
QColor fill_color() { return role_color(QPalette::AlternateBase); }
QColor border_color() { return role_color(QPalette::Mid); }
QColor tint(Tone tone, float strength) { return mix(surface_color(), color(tone), strength); }

QColor waiting_color() { return pick({0xe39b2d, 0xc9973f}); }

QColor rank_color(int rank) {
  constexpr std::array<Shades, 8> kColors{{{0x4468e8, 0x8aa6ff},
                                           {0x0f9d94, 0x45d0c4},
                                           {0xc455b8, 0xe891de},
                                           {0xe07f26, 0xf5a860},
                                           {0x7b55dd, 0xb49bf7},
                                           {0x6b9a1c, 0xa9d35a},
                                           {0x1c96cf, 0x63c4f2},
                                           {0x93705a, 0xc9a892}}};
  return pick(kColors.at(rank % kColors.size()));
}

QColor memory_color(int part) {
  constexpr std::array<Shades, 6> kColors{{{0x4a63b8, 0x7490e0},
                                           {0x14907f, 0x45d0c4},
                                           {0xa5dcd3, 0x2b6664},
                                           {0xb9a2e0, 0xa58ad2},
                                           {0xc5ccd8, 0x566072},
                                           {0xe8b877, 0xb98a4a}}};
  return pick(kColors.at(part));
}

QFont small_font() {
  QFont font = QApplication::font();
  font.setPointSizeF(font.pointSizeF() * 0.9);
  return font;
}

QFont strong_font() {
  QFont font = QApplication::font();
  font.setWeight(QFont::DemiBold);
  return font;
}

QFont code_font() {
  QFont font = QFontDatabase::systemFont(QFontDatabase::FixedFont);
  font.setPointSizeF(QApplication::font().pointSizeF());
  return font;
}

}  // namespace lockstep::ui
