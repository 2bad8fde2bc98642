#pragma once

#include <QStringList>
#include <QUrl>
#include <functional>
#include <vector>

class QTextCharFormat;
class QTextDocument;

// The README and the pages of docs/, which are compiled into the program. A place in them is the URL of a resource,
// with a heading's anchor as its fragment.
namespace lockstep::ui {

/// For a path from the root of the source, such as "docs/console.md#launch".
QUrl manual_place(const QString& path);

/// Fills the document with the place's page, unstyled. Headings get the anchors that GitHub gives them, and links and
/// pictures get whole URLs. Returns false if there is no such page.
bool read_page(const QUrl& place, QTextDocument& document);

/// Lets `change` alter the format of each run of text, and of each picture.
void restyle_runs(QTextDocument& document, const std::function<void(QTextCharFormat&)>& change);

struct ManualSection {
  QUrl place;
  QString title;
  int level = 1;
  QString text;  ///< Up to the next heading, on one line.
};

struct ManualPage {
  QUrl place;
  std::vector<ManualSection> sections;  ///< The first has the page's title.
  QList<QUrl> references;               ///< Its links and pictures.

  const QString& title() const { return sections.front().title; }
};

struct SearchHit {
  QUrl place;
  QString title;  ///< "Clusters › SSH".
  QString excerpt;
};

/// What the pages hold.
class Manual {
 public:
  Manual();

  /// The README, then the pages in the order of its table of them, and then any others.
  const std::vector<ManualPage>& pages() const { return pages_; }

  /// Whether the place is a page, a heading or a picture of the manual.
  bool has(const QUrl& place) const;

  /// The sections that hold every word, the best first.
  std::vector<SearchHit> search(const QStringList& words) const;

 private:
  std::vector<ManualPage> pages_;
};

}  // namespace lockstep::ui
