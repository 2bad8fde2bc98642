#include "ui/window/help_commands.h"

#include <QBoxLayout>
#include <QDialog>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <array>
#include <utility>

#include "ui/help/manual_window.h"
#include "ui/widgets/controls.h"

namespace lockstep::ui {

QUrl help_for(Page page) {
  // By Page.
  constexpr std::array kPlaces{"console.md#cluster", "console.md#launch",   "console.md#playground",
                               "console.md#monitor", "console.md#diagnose", "console.md#batch-and-api",
                               "getting-started.md"};
  return manual_place(QString("docs/") + kPlaces.at(static_cast<size_t>(page)));
}

HelpCommands::HelpCommands(QMenu& menu, QWidget* window, std::function<Page()> current_page)
    : QObject(window), window_(window) {
  const auto open = [this](const char* path) { return [this, path] { open_manual(manual_place(path)); }; };
  menu.addAction("&Help on this view", QKeySequence("F1"), this,
                 [this, current_page = std::move(current_page)] { open_manual(help_for(current_page())); });
  menu.addAction("&Manual", this, open("README.md"));
  menu.addAction("&Search the manual…", QKeySequence("Shift+F1"), this,
                 [this] { open_manual(manual_ ? QUrl() : manual_place("README.md")).start_search(); });
  menu.addAction("Reading a &verdict", this, open("docs/verdicts.md"));
  menu.addAction("&Keys", this, open("docs/console.md#keys"));
  menu.addSeparator();
  menu.addAction("&About Lockstep", this, &HelpCommands::show_about);
}

HelpCommands::~HelpCommands() = default;

void HelpCommands::close_manual() {
  if (manual_) manual_->close();
}

ManualWindow& HelpCommands::open_manual(const QUrl& place) {
  if (!manual_) manual_ = std::make_unique<ManualWindow>();
  manual_->setWindowIcon(window_->windowIcon());
  manual_->setWindowState(manual_->windowState() & ~Qt::WindowMinimized);
  manual_->show();  // First, since where a heading lies depends on the page's width.
  manual_->go_to(place);
  manual_->raise();
  manual_->activateWindow();
  return *manual_;
}

void HelpCommands::show_about() {
  constexpr int kWidth = 540;
  const QString name = "Lockstep " LOCKSTEP_VERSION;
  const QString licences = QString("This console uses Qt ") + qVersion() +
                           ", under the LGPL-3.0, and links Qt Charts, which is under the GPL-3.0. The manual lists "
                           "every library with its licence.";
  auto* dialog = new QDialog(window_);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setWindowTitle("About Lockstep");
  dialog->setAccessibleName(name + "\n" + licences);
  auto* icon = new QLabel;
  icon->setPixmap(window_->windowIcon().pixmap(QSize(72, 72), dialog->devicePixelRatio()));
  QPushButton* read = make_button("Licences");
  QPushButton* close = make_button("Close", "primary");
  close->setDefault(true);
  auto* layout = new QVBoxLayout(dialog);
  layout->setContentsMargins(22, 18, 22, 16);
  layout->setSpacing(kGap);
  layout->addLayout(row_of({icon, make_label(name, "title"), nullptr}));
  layout->addWidget(make_paragraph("Runs one language model across machines, with the same bits on any split."));
  layout->addWidget(make_paragraph(licences, "muted"));
  layout->addLayout(row_of({nullptr, read, close}));
  connect(read, &QPushButton::clicked, dialog, &QDialog::accept);
  connect(close, &QPushButton::clicked, dialog, &QDialog::reject);
  connect(dialog, &QDialog::accepted, this, [this] { open_manual(manual_place("docs/licences.md")); });
  close->setFocus();
  dialog->ensurePolished();
  dialog->resize(kWidth, layout->totalHeightForWidth(kWidth));
  dialog->open();
}

}  // namespace lockstep::ui
