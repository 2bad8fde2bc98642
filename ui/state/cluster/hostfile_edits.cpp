#include "ui/state/cluster/hostfile_edits.h"

#include <QRegularExpression>
#include <algorithm>

#include "engine/base/error.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

QString host_line(const QStringList& values, const QString& other_settings) {
  QString line = values[1].isEmpty() ? values[0] : values[1] + "@" + values[0];
  if (!values[3].isEmpty()) line += " slots=" + values[3];
  if (!values[2].isEmpty()) line += " port=" + values[2];
  return other_settings.isEmpty() ? line : line + " " + other_settings;
}

/// All of a host that the table does not show.
QStringList hidden_fields(const Host& host) {
  QStringList fields{to_qt(host.model.value_or("")), to_qt(host.interface.value_or("")), host.ssh ? "" : "no ssh"};
  for (const std::string& word : host.wrapper) fields.push_back(to_qt(word));
  for (const Setting& setting : host.environment) fields.push_back(phrase("{}={}", setting.name, setting.value));
  return fields;
}

/// `values` take the host's place, or nothing does.
QString rewrite(const QString& text, size_t index, const std::optional<QStringList>& values) {
  static const QRegularExpression comment_start(R"(\s*(#|(?<!:)//|/\*))");
  static const QRegularExpression first_setting(R"([\w-]+\s*=)");
  static const QRegularExpression shown_setting(R"((^|[\s,]+)(slots|cpu|count|port|user|username)\s*=\s*[^\s,]+)",
                                                QRegularExpression::CaseInsensitiveOption);
  const Hostfile before = parse_hostfile(text.toStdString());
  const Host& target = before.hosts.at(index);
  QStringList lines = text.split('\n');
  const QString line = lines.value(target.line - 1);
  const QString content = line.left(line.indexOf(comment_start));
  const QString comment = line.mid(content.size());
  const qsizetype settings_at = content.indexOf(first_setting);
  const QString others = settings_at < 0 ? QString() : content.mid(settings_at).remove(shown_setting).trimmed();

  QStringList replacement;
  QList<QStringList> expected;
  for (const Host& host : before.hosts) {
    if (&host == &target && !values) continue;
    const QStringList shown = &host == &target ? *values : host_fields(host);
    expected.push_back(shown + hidden_fields(host));
    if (host.line == target.line) replacement.push_back(host_line(shown, others));
  }
  if (replacement.empty() && !comment.isEmpty()) replacement.push_back(comment.trimmed());
  if (!replacement.empty() && replacement.front() != comment.trimmed()) replacement.front() += comment;

  QStringList result = lines.mid(0, target.line - 1) + replacement;
  for (const QString& later : lines.mid(target.line)) {
    // Batch systems repeat a bare name for each slot, which the new line now counts.
    if (later.trimmed() != content.trimmed() || settings_at >= 0) result.push_back(later);
  }
  QString changed = result.join('\n');

  const Hostfile after = parse_hostfile(changed.toStdString());
  for (const HostfileProblem& problem : after.problems) {
    const bool is_new = std::ranges::count(before.problems, problem.message, &HostfileProblem::message) == 0;
    if (is_new && problem.line > 0) throw bad_input("{}", problem.message);
  }
  QList<QStringList> found;
  for (const Host& host : after.hosts) found.push_back(host_fields(host) + hidden_fields(host));
  if (found != expected) {
    throw bad_input("That would change more than this cell. Edit line {} of the text instead.", target.line);
  }
  return changed;
}

}  // namespace

QStringList host_fields(const Host& host) {
  return {to_qt(host.name), to_qt(host.user.value_or("")), host.port ? QString::number(*host.port) : QString(),
          host.slots ? QString::number(host.slots->size()) : QString()};
}

QString with_host_field(const QString& text, size_t index, HostField field, const QString& value) {
  QStringList values = host_fields(parse_hostfile(text.toStdString()).hosts.at(index));
  QString& changed = values[static_cast<int>(field)];
  if (changed == value.trimmed()) return text;
  changed = value.trimmed();
  if (values[0].isEmpty()) throw bad_input("A host needs a name.");
  return rewrite(text, index, values);
}

QString without_host(const QString& text, size_t index) { return rewrite(text, index, std::nullopt); }

QString with_new_host(const QString& text) {
  const std::vector<Host> hosts = parse_hostfile(text.toStdString()).hosts;
  size_t number = hosts.size() + 1;
  while (std::ranges::count(hosts, fmt::format("host-{}", number), &Host::name) > 0) ++number;
  return text + (text.isEmpty() || text.endsWith('\n') ? "" : "\n") + phrase("host-{}\n", number);
}

}  // namespace lockstep::ui
