#pragma once

#include <cstddef>

class QWidget;

namespace lockstep::ui {

class Session;

/// Opens a table of how likely each token of a reply was, and what else might have come.
void show_probabilities(QWidget* parent, Session& session, size_t turn, int reply);

}  // namespace lockstep::ui
