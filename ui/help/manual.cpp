#include "ui/help/manual.h"

#include <QDirIterator>
#include <QFile>
#include <QFileInfo>
#include <QHash>
#include <QRegularExpression>
#include <QTextBlock>
#include <QTextCursor>
#include <QTextDocument>
#include <QTextLayout>
#include <algorithm>
#include <functional>
#include <map>
#include <utility>

// Outside any namespace, as Qt requires. It keeps the resources when they are linked from a static library.
static void load_resources() { Q_INIT_RESOURCE(manual); }

namespace lockstep::ui {
namespace {

constexpr const char* kRoot = ":/manual/";

QString file_of(const QUrl& place) { return place.scheme() == "qrc" ? ":" + place.path() : QString(); }

QString anchor_for(const QString& heading) {
  static const QRegularExpression punctuation(R"([^\w\- ])", QRegularExpression::UseUnicodePropertiesOption);
  return heading.toLower().remove(punctuation).replace(' ', '-');
}

void name_headings(QTextDocument& document) {
  QHash<QString, int> uses;
  for (QTextBlock block = document.begin(); block.isValid(); block = block.next()) {
    if (block.blockFormat().headingLevel() == 0) continue;
    const QString anchor = anchor_for(block.text());
    const int earlier = uses[anchor]++;
    QTextCursor cursor(block);
    cursor.movePosition(QTextCursor::NextCharacter, QTextCursor::KeepAnchor);
    QTextCharFormat format;
    format.setAnchor(true);
    format.setAnchorNames({earlier == 0 ? anchor : anchor + "-" + QString::number(earlier)});
    cursor.mergeCharFormat(format);
  }
}

int reference_property(const QTextCharFormat& format) {
  return format.isImageFormat() ? QTextFormat::ImageName : QTextFormat::AnchorHref;
}

void resolve_references(QTextDocument& document, const QUrl& page) {
  restyle_runs(document, [&page](QTextCharFormat& format) {
    const int property = reference_property(format);
    if (format.hasProperty(property)) {
      format.setProperty(property, page.resolved(format.stringProperty(property)).toString());
    }
  });
}

ManualPage index_page(const QUrl& place) {
  QTextDocument document;
  read_page(place, document);
  ManualPage page{place, {{place, place.fileName()}}};
  for (QTextBlock block = document.begin(); block.isValid(); block = block.next()) {
    if (const int level = block.blockFormat().headingLevel(); level > 0 && !block.text().isEmpty()) {
      if (block == document.begin()) page.sections.clear();
      const QString anchor = block.begin().fragment().charFormat().anchorNames().value(0);
      page.sections.push_back({place.resolved("#" + anchor), block.text(), level});
    } else {
      page.sections.back().text += block.text().remove(QChar::ObjectReplacementCharacter) + ' ';
    }
    for (const QTextLayout::FormatRange& run : block.textFormats()) {
      const QString target = run.format.stringProperty(reference_property(run.format));
      if (!target.isEmpty()) page.references.push_back(target);
    }
  }
  for (ManualSection& section : page.sections) section.text = section.text.simplified();
  return page;
}

QString excerpt_of(const QString& text, const QString& word) {
  constexpr qsizetype kLead = 14;
  constexpr qsizetype kLength = 120;
  const qsizetype found = text.indexOf(word, 0, Qt::CaseInsensitive);
  if (found <= kLead) return text.left(kLength);
  return "…" + text.mid(std::min(found, text.indexOf(' ', found - kLead) + 1), kLength);
}

/// 0 if a word is missing. A heading counts for more than any number of mentions, and those by how dense they are.
double score(const ManualPage& page, const ManualSection& section, const QStringList& words) {
  constexpr double kUsualLength = 1000;
  double total = 0;
  for (const QString& word : words) {
    const auto mentions = static_cast<double>(section.text.count(word, Qt::CaseInsensitive));
    const double of_word = (mentions / (mentions + 1 + (static_cast<double>(section.text.size()) / kUsualLength))) +
                           (section.title.contains(word, Qt::CaseInsensitive) ? 1 : 0) +
                           (page.title().contains(word, Qt::CaseInsensitive) ? 0.1 : 0);
    if (of_word == 0) return 0;
    total += of_word;
  }
  return total;
}

}  // namespace

QUrl manual_place(const QString& path) { return {QString("qrc") + kRoot + path}; }

void restyle_runs(QTextDocument& document, const std::function<void(QTextCharFormat&)>& change) {
  QTextCursor cursor(&document);
  cursor.beginEditBlock();
  for (QTextBlock block = document.begin(); block.isValid(); block = block.next()) {
    for (const QTextLayout::FormatRange& run : block.textFormats()) {
      QTextCharFormat format = run.format;
      change(format);
      if (format == run.format) continue;
      cursor.setPosition(block.position() + run.start);
      cursor.setPosition(cursor.position() + run.length, QTextCursor::KeepAnchor);
      cursor.setCharFormat(format);
    }
  }
  cursor.endEditBlock();
}

bool read_page(const QUrl& place, QTextDocument& document) {
  load_resources();
  QFile file(file_of(place));
  if (!place.path().endsWith(".md") || !file.open(QIODevice::ReadOnly)) return false;
  document.setUndoRedoEnabled(false);
  document.setMarkdown(QString::fromUtf8(file.readAll()),
                       {QTextDocument::MarkdownDialectGitHub, QTextDocument::MarkdownNoHTML});
  name_headings(document);
  resolve_references(document, place.adjusted(QUrl::RemoveFragment));
  return true;
}

Manual::Manual() {
  load_resources();
  std::map<QUrl, ManualPage> unplaced;
  for (QDirIterator files(kRoot, {"*.md"}, QDir::Files, QDirIterator::Subdirectories); files.hasNext();) {
    const QUrl place("qrc" + files.next());
    unplaced.emplace(place, index_page(place));
  }
  pages_.push_back(std::move(unplaced.extract(manual_place("README.md")).mapped()));
  const QList<QUrl> mentions = pages_.front().references;
  for (qsizetype index = 0; index < mentions.size(); ++index) {
    if (mentions.lastIndexOf(mentions[index]) != index) continue;  // The table comes last, after any other mention.
    if (auto listed = unplaced.extract(mentions[index])) pages_.push_back(std::move(listed.mapped()));
  }
  for (auto& [place, page] : unplaced) pages_.push_back(std::move(page));
}

bool Manual::has(const QUrl& place) const {
  if (!place.hasFragment()) return place.scheme() == "qrc" && QFileInfo(file_of(place)).isFile();
  return std::ranges::any_of(pages_, [&](const ManualPage& page) {
    return std::ranges::count(page.sections, place, &ManualSection::place) > 0;
  });
}

std::vector<SearchHit> Manual::search(const QStringList& words) const {
  std::multimap<double, SearchHit, std::greater<>> ranked;
  for (const ManualPage& page : pages_) {
    for (const ManualSection& section : page.sections) {
      const double merit = score(page, section, words);
      if (merit == 0) continue;
      const QString title = &section == &page.sections.front() ? page.title() : page.title() + " › " + section.title;
      ranked.emplace(merit, SearchHit{section.place, title, excerpt_of(section.text, words.front())});
    }
  }
  std::vector<SearchHit> hits;
  for (auto& [merit, hit] : ranked) hits.push_back(std::move(hit));
  return hits;
}

}  // namespace lockstep::ui
