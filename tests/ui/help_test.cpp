// The manual: its links, and its window.

#include <QAction>
#include <QApplication>
#include <QLineEdit>
#include <QScrollBar>
#include <QTableView>
#include <QTextBlock>
#include <QTextBrowser>
#include <QTextTable>
#include <algorithm>

#include "tests/ui/scripted.h"
#include "ui/help/manual_window.h"
#include "ui/state/text.h"
#include "ui/widgets/theme.h"
#include "ui/window/help_commands.h"

namespace lockstep::test {
namespace {

/// The manual's open window.
struct Reader {
  Reader() {
    for (QWidget* candidate : QApplication::topLevelWidgets()) {
      if (candidate->objectName() == "manual" && candidate->isVisible()) window = candidate;
    }
    if (window == nullptr) throw std::runtime_error("The manual is not open");
    page = window->findChild<QTextBrowser*>();
    list = window->findChild<QTableView*>();
  }

  QString title() const { return page->document()->begin().text(); }

  /// The first line in sight that begins beneath the edge.
  QString top_line() const {
    QTextBlock block = page->document()->begin();
    while (page->cursorRect(QTextCursor(block)).top() < 0) block = block.next();
    return block.text();
  }

  QStringList entries() const {
    QStringList titles;
    for (int row = 0; row < list->model()->rowCount(); ++row) titles += list->model()->index(row, 0).data().toString();
    return titles;
  }

  void click_link(const QString& text) const {
    QTextCursor link =
        page->document()->find(text, page->cursorForPosition({0, 0}), QTextDocument::FindCaseSensitively);
    link.setPosition(link.position() - 2);
    QTest::mouseClick(page->viewport(), Qt::LeftButton, {}, page->cursorRect(link).center());
  }

  void press(const char* keys) const {
    window->activateWindow();
    EVENTUALLY(QApplication::activeWindow() == window);
    QTest::keySequence(window->focusWidget(), QKeySequence(keys));
  }

  QWidget* window = nullptr;
  QTextBrowser* page = nullptr;
  QTableView* list = nullptr;
};

}  // namespace

class HelpTest : public QObject {
  Q_OBJECT

 private Q_SLOTS:
  void every_page_is_there_and_in_the_readme() {
    const ui::Manual manual;
    size_t pages = 1;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(fixture("../../docs"))) {
      if (file.extension() != ".md") continue;
      ++pages;
      const QUrl place = ui::manual_place("docs/" + ui::to_qt(file.filename().native()));
      QVERIFY2(manual.has(place) && manual.pages().front().references.contains(place), file.c_str());
    }
    QCOMPARE(manual.pages().size(), pages);
  }

  void every_link_anchor_and_picture_resolves() {
    const ui::Manual manual;
    QStringList broken;
    qsizetype references = 0;
    for (const ui::ManualPage& page : manual.pages()) {
      references += page.references.size();
      for (const QUrl& target : page.references) {
        if (target.scheme().startsWith("http") || manual.has(target)) continue;
        broken.push_back(page.place.fileName() + ": " + target.toString());
      }
    }
    QVERIFY2(broken.empty(), qPrintable(broken.join("\n")));
    QVERIFY(references > 100);
    QVERIFY(!manual.has(ui::manual_place("docs/console.md#absent")) && !manual.has(ui::manual_place("docs/absent.md")));
    for (int page = 0; page <= static_cast<int>(ui::Page::Welcome); ++page) {
      QVERIFY(manual.has(ui::help_for(static_cast<ui::Page>(page))));
    }
  }

  void f1_opens_the_view_s_section_and_links_lead_on_and_back() {
    ScriptedConsole console;
    console.press(QKeySequence("Ctrl+1"));
    console.press(QKeySequence("F1"));
    const Reader reader;
    QCOMPARE(reader.title() + reader.top_line(), "The consoleCluster");
    QCOMPARE(reader.list->currentIndex().data().toString(), "Cluster");
    const int scrolled = reader.page->verticalScrollBar()->value();
    reader.click_link("hostfile");
    QCOMPARE(reader.title(), "Clusters");
    QVERIFY(reader.entries().contains("Hostfiles") && !reader.entries().contains("Playground"));
    reader.press("Alt+Left");
    QCOMPARE(reader.page->verticalScrollBar()->value(), scrolled);
    reader.press("Alt+Left");
    QCOMPARE(reader.title(), "The console");
    reader.press("Alt+Right");
    QCOMPARE(reader.title(), "Clusters");
    console.press(QKeySequence("Ctrl+4"));
    console.press(QKeySequence("F1"));
    QCOMPARE(reader.top_line(), "Monitor");
    console.window().close();
    QVERIFY(!reader.window->isVisible());
  }

  void search_puts_headings_first_and_marks_the_words() {
    ScriptedConsole console;
    console.press(QKeySequence("Shift+F1"));
    const Reader reader;
    auto* search = reader.window->findChild<QLineEdit*>();
    QTest::keyClicks(search, "console QUITTING");
    QCOMPARE(reader.entries().value(0), "The console › Quitting");
    reader.press("Return");
    QCOMPARE(reader.title(), "The console");
    QCOMPARE(reader.page->extraSelections().at(0).cursor.selectedText(), "console");
    QTest::keyClicks(search, " xyzzy");
    QVERIFY(reader.entries().empty());
    reader.press("Esc");
    QVERIFY(reader.entries().contains("Getting started") && reader.page->extraSelections().empty());
  }

  void pages_fit_the_window_keep_their_cells_and_follow_the_theme() {
    ScriptedConsole console;
    console.command("help keys");
    const Reader reader;
    for (const ui::Theme theme : {ui::Theme::Dark, ui::Theme::Light}) {
      ui::apply_theme(theme);
      QCOMPARE(reader.page->document()->find("job options").charFormat().foreground().color(),
               ui::color(ui::Tone::Accent));
    }
    reader.window->resize(1160, 800);
    const ui::Manual manual;
    for (const ui::ManualPage& page : manual.pages()) {
      static_cast<ui::ManualWindow*>(reader.window)->go_to(page.place);
      QCoreApplication::processEvents();
      QVERIFY2(reader.page->horizontalScrollBar()->maximum() == 0, qPrintable(page.title()));
      for (QTextFrame* frame : reader.page->document()->rootFrame()->childFrames()) {
        const auto& table = dynamic_cast<const QTextTable&>(*frame);
        for (int cell = 0; cell < table.rows() * table.columns(); ++cell) {
          QCOMPARE(table.cellAt(cell / table.columns(), cell % table.columns()).columnSpan(), 1);
        }
      }
    }
  }

  void about_names_the_version_and_leads_to_the_licences() {
    ScriptedConsole console;
    console.command("about");
    QVERIFY(console.question().startsWith("Lockstep " LOCKSTEP_VERSION "\n"));
    QVERIFY(console.question().contains("Qt Charts, which is under the GPL-3.0"));
    QVERIFY(!console.window().windowIcon().pixmap(32).isNull());
    console.click("Licences");
    QVERIFY(Reader().page->toPlainText().contains("Qt Charts"));
  }
};

}  // namespace lockstep::test

QTEST_MAIN(lockstep::test::HelpTest)
#include "help_test.moc"
