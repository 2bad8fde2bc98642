#include "ui/widgets/text/evidence_view.h"

#include <QEvent>
#include <QScrollBar>

#include "ui/item_models/log_model.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr int kLogLines = 8;

QStringList to_list(const std::vector<std::string>& lines) {
  QStringList list;
  for (const std::string& line : lines) list.push_back(to_qt(line));
  return list;
}

/// The shown rank's stack has a section of its own.
QStringList without_stack(const std::vector<std::string>& evidence, const JobState& job, std::optional<int> rank) {
  QStringList lines = to_list(evidence);
  if (!rank || *rank < 0 || *rank >= std::ssize(job.ranks)) return lines;
  if (const std::optional<RankStatus>& status = job.ranks[*rank].status; status && !status->stack.empty()) {
    lines.removeIf(
        [start = phrase("Stack of rank {}:", *rank)](const QString& line) { return line.startsWith(start); });
  }
  return lines;
}

QString process_text(const RankStatus& status) {
  if (status.process == ProcessState::Exited) return phrase("Process {} has exited.", status.process_id);
  const std::string_view state = status.process == ProcessState::Alive ? to_string(status.recorder.phase) : "frozen";
  return phrase("Process {} is {}. Its last heartbeat was {:.1f} s before its last report.", status.process_id, state,
                status.heartbeat_age_seconds);
}

}  // namespace

EvidenceView::EvidenceView() {
  setAccessibleName("Evidence");
  setProperty("look", "flat");
  setReadOnly(true);
  setUndoRedoEnabled(false);
  setTextInteractionFlags(Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard);
  document()->setDocumentMargin(0);
}

void EvidenceView::show_job(const JobState& job, std::optional<int> rank, const LogModel* log) {
  QList<Section> sections;
  if (const std::optional<Verdict>& verdict = job.verdict) {
    if (log == nullptr) sections.push_back({verdict_title(*verdict), {to_qt(verdict->message)}});
    if (!verdict->advice.empty()) sections.push_back({"What to try", {to_qt(verdict->advice)}});
    if (!rank && !verdict->ranks.empty()) rank = verdict->ranks.front();
    sections.push_back({"What was seen", without_stack(verdict->evidence, job, rank)});
  } else {
    const std::optional<double> limit = job.options.faults.stall_seconds;
    sections.push_back({"No fault has been found",
                        {"A rank that has work and does not move for " +
                             (limit ? phrase("{} s", *limit) : "a limit that follows from the size of its step") +
                             " is named above every page. So is one that exits, skips a collective, computes NaN or "
                             "cannot be reached.",
                         "To watch that happen, choose a fault in the Drill menu."}});
  }
  if (rank && *rank >= 0 && *rank < std::ssize(job.ranks)) {
    const RankState& shown = job.ranks[*rank];
    const QString name = to_qt(introduce(shown.plan));
    sections.push_back({name, {shown.status ? process_text(*shown.status) : "It has not reported."}});
    QStringList tail = log != nullptr ? log->tail(*rank, kLogLines) : QStringList();
    if (const std::optional<RankStatus>& status = shown.status) {
      if (tail.empty()) tail = to_list(status->exit ? status->exit->log_tail : status->log_tail);
      sections.push_back({"Its stack", to_list(status->stack), true});
    }
    sections.push_back({"Its last log lines", tail, true});
  }
  if (job.verdict && job.incident) sections.push_back({"Incident file", {to_qt(*job.incident)}, true});
  sections.removeIf([](const Section& section) { return section.paragraphs.empty(); });

  // Waiting times grow while the user reads, which must disturb neither a selection nor the scrolling.
  if (sections == sections_ || (textCursor().hasSelection() && hasFocus())) return;
  sections_ = std::move(sections);
  rewrite();
}

void EvidenceView::rewrite() {
  const int scrolled = verticalScrollBar()->value();
  QTextCursor cursor(document());
  cursor.beginEditBlock();
  cursor.select(QTextCursor::Document);
  cursor.removeSelectedText();
  const auto write = [&](const QString& text, const QFont& font, Tone tone, int gap) {
    QTextBlockFormat block;
    block.setTopMargin(gap);
    if (cursor.position() > 0) cursor.insertBlock(block);
    QTextCharFormat format;
    format.setFont(font);
    format.setForeground(color(tone));
    cursor.insertText(text, format);
  };
  QFont code = code_font();
  code.setPointSizeF(small_font().pointSizeF() * 0.95);
  for (const Section& section : std::as_const(sections_)) {
    write(section.heading, strong_font(), Tone::Text, 14);
    for (const QString& paragraph : section.paragraphs) {
      write(paragraph, section.code ? code : font(), section.code ? Tone::Muted : Tone::Text, section.code ? 2 : 5);
    }
  }
  cursor.endEditBlock();
  verticalScrollBar()->setValue(scrolled);
}

void EvidenceView::changeEvent(QEvent* event) {
  QTextEdit::changeEvent(event);
  if (event->type() == QEvent::StyleChange) rewrite();
}

}  // namespace lockstep::ui
