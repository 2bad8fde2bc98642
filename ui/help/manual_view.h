#pragma once

#include <QTextBrowser>

namespace lockstep::ui {

/// One page of the manual, in the theme's colours. It follows no link by itself.
class ManualView : public QTextBrowser {
 public:
  ManualView();

  void show_place(const QUrl& place);

  /// Marks these wherever they stand, on later pages too.
  void highlight(const QStringList& words);

  /// If no marked word is in sight, scrolls down to the next.
  void reveal_highlight();

 protected:
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void changeEvent(QEvent* event) override;

 private:
  void render();
  void fit_pictures();

  QUrl page_;
  QStringList words_;
};

}  // namespace lockstep::ui
