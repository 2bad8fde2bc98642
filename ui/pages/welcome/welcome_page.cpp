#include "ui/pages/welcome/welcome_page.h"

#include <QBoxLayout>
#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QStyleOptionButton>

#include "ui/widgets/controls.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

class Tile : public QPushButton {
 public:
  Tile(Icon icon, const QString& title, const QString& detail, const std::function<void()>& action)
      : QPushButton(title), icon_(icon) {
    setProperty("look", "tile");
    setAccessibleDescription(detail);
    setCursor(Qt::PointingHandCursor);
    setAutoDefault(true);
    setFixedSize(fontMetrics().height() * 17, fontMetrics().height() * 9);
    connect(this, &QPushButton::clicked, this, action);
  }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(this);
    QStyleOptionButton frame;
    initStyleOption(&frame);
    frame.text.clear();
    style()->drawControl(QStyle::CE_PushButton, &frame, &painter, this);
    const QRectF area = QRectF(rect()).adjusted(20, 20, -20, -12);
    paint_icon(painter, {area.topLeft(), QSizeF(26, 26)}, icon_, color(Tone::Accent));
    const QRectF title(area.left(), area.top() + 38, area.width(), fontMetrics().height() + 4);
    paint_text(painter, title, text(), strong_font(), color(Tone::Text));
    painter.setFont(font());
    painter.setPen(color(Tone::Muted));
    painter.drawText(QRectF(title.bottomLeft() + QPointF(0, 4), area.bottomRight()), Qt::TextWordWrap,
                     accessibleDescription());
  }

 private:
  Icon icon_;
};

}  // namespace

QWidget* make_welcome_page(const FirstSteps& steps) {
  auto* here = new Tile(Icon::Laptop, "Run on this computer",
                        "Starts " + steps.model.section('/', -1) + ", on the CPU if there is no GPU.", steps.run_here);
  QHBoxLayout* tiles = row_of({nullptr, here,
                               new Tile(Icon::Folder, "Open a hostfile",
                                        "As DeepSpeed, Open MPI, MPICH or Slurm write it.", steps.open_hostfile),
                               new Tile(Icon::Plus, "Add hosts",
                                        "Linux machines that you reach over SSH. Nothing to install.", steps.add_hosts),
                               nullptr});
  tiles->setSpacing(kGap);
  auto* page = new QWidget;
  auto* layout = new QVBoxLayout(page);
  layout->setSpacing(8);
  layout->addStretch(2);
  layout->addWidget(make_label("Welcome to Lockstep", "title"), 0, Qt::AlignCenter);
  layout->addWidget(
      make_label("Run one language model across your machines, and see what every rank is doing.", "muted"), 0,
      Qt::AlignCenter);
  layout->addSpacing(24);
  layout->addLayout(tiles);
  layout->addStretch(3);
  page->setFocusProxy(here);
  return page;
}

}  // namespace lockstep::ui
