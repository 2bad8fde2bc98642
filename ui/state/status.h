#pragma once

#include <QString>
#include <cstdint>
#include <optional>

namespace lockstep::ui {

/// What a colour means. The theme chooses the colour.
enum class Tone : uint8_t { Text, Muted, Accent, Good, Warning, Bad };

enum class Icon : uint8_t {
  Ring,
  Busy,
  Check,
  Compute,
  Exchange,
  Clock,
  Alert,
  Cross,
  Info,
  Unknown,
  Stop,
  Play,
  Hosts,
  Chat,
  Chart,
  Search,
  Plug,
  Pin,
  Laptop,
  Folder,
  Plus,
};

/// A state, always shown by icon, word and colour together.
struct Status {
  Icon icon = Icon::Ring;
  Tone tone = Tone::Muted;
  QString word;
  QString detail;
  std::optional<double> progress;  ///< From 0 to 1.
};

/// "Writing · 3 tokens".
inline QString one_line(const Status& status) {
  return status.detail.isEmpty() ? status.word : status.word + " · " + status.detail;
}

}  // namespace lockstep::ui
