#pragma once

#include <QColor>
#include <QFont>

#include "ui/state/status.h"

namespace lockstep::ui {

enum class Theme : uint8_t { System, Light, Dark };

/// Sets the application's style, font, palette and style sheet. Every widget then gets a StyleChange event.
void apply_theme(Theme theme);

// Painted widgets take their colours from these, which follow the application's palette.

QColor color(Tone tone);
QColor surface_color();  ///< A card's background.
QColor fill_color();     ///< A quiet area on a card.
QColor border_color();

/// The tone mixed into the surface, as a background for text of any tone.
QColor tint(Tone tone, float strength = 0.11F);

QColor waiting_color();  ///< An amber for areas, where the one for text would look brown.
QColor rank_color(int rank);

/// For a MemoryPart.
QColor memory_color(int part);

QFont small_font();
QFont strong_font();
QFont code_font();

}  // namespace lockstep::ui
