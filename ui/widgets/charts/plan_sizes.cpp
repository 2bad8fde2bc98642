#include "ui/widgets/charts/plan_sizes.h"

#include <QGridLayout>
#include <QLabel>

#include "engine/api/plan.h"
#include "engine/base/units.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"

namespace lockstep::ui {
namespace {

struct SizeColumn {
  const char* name;
  int JobPlan::* value;
  std::string SizeReasons::* reason;
};

constexpr std::array<SizeColumn, 4> kSizeColumns{{
    {"Context", &JobPlan::context, &SizeReasons::context},
    {"KV cache", &JobPlan::kv_tokens, &SizeReasons::kv_tokens},
    {"Sequences", &JobPlan::max_sequences, &SizeReasons::max_sequences},
    {"Step tokens", &JobPlan::step_tokens, &SizeReasons::step_tokens},
}};

}  // namespace

PlanSizes::PlanSizes() {
  setObjectName("plan sizes");
  auto* grid = new QGridLayout(this);
  grid->setContentsMargins(0, 0, 0, 6);
  grid->setHorizontalSpacing(2 * kGap);
  grid->setVerticalSpacing(1);
  for (int column = 0; Size & size : sizes_) {
    size = {make_label({}), make_paragraph({}, "caption")};
    size.reason->setAlignment(Qt::AlignTop);
    grid->addWidget(size.value, 0, column);
    grid->addWidget(size.reason, 1, column);
    grid->setColumnStretch(column++, 1);
  }
}

void PlanSizes::set_plan(const JobPlan& plan) {
  QStringList spoken;
  for (size_t index = 0; index < sizes_.size(); ++index) {
    const SizeColumn& column = kSizeColumns.at(index);
    const Size& size = sizes_.at(index);
    size.value->setText(phrase("{} {}", column.name, format_count(plan.*column.value)));
    size.reason->setText(to_qt(plan.reasons.*column.reason));
    spoken.push_back(size.value->text() + ": " + size.reason->text());
  }
  setAccessibleName(spoken.join('\n'));
}

}  // namespace lockstep::ui
