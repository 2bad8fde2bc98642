#pragma once

#include <QDateTime>
#include <QString>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace lockstep::ui {

inline QString to_qt(std::string_view utf8) {
  return QString::fromUtf8(utf8.data(), static_cast<qsizetype>(utf8.size()));
}

template <typename... Args>
QString phrase(fmt::format_string<Args...> format, Args&&... args) {
  return to_qt(fmt::format(format, std::forward<Args>(args)...));
}

/// "1 rank", "4 ranks".
template <typename Integer>
std::string counted(Integer count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// The time alone for today, and else the date too.
inline QString time_text(const QDateTime& when) {
  const QDateTime local = when.toLocalTime();
  return local.toString(local.date() == QDate::currentDate() ? "HH:mm" : "yyyy-MM-dd HH:mm");
}

/// Qt guesses whether a tool tip is markup. This makes sure that it shows `text` as it is, wrapped.
inline QString plain_tip(const QString& text) {
  return text.isEmpty() ? text : "<p style='white-space:pre-wrap'>" + text.toHtmlEscaped() + "</p>";
}

}  // namespace lockstep::ui
