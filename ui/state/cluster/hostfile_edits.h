#pragma once

#include <QStringList>

#include "engine/cluster/hostfile/hostfile.h"

// Changes made in the table, as changes to the text. Comments, order and other hosts stay as they are.
namespace lockstep::ui {

enum class HostField : uint8_t { Name, User, Port, Slots };

/// By HostField.
QStringList host_fields(const Host& host);

/// Sets a field of the hostfile's `index`-th host; an empty value is the default. A line that names several hosts
/// becomes a line for each. A value that the hostfile could not hold is bad input.
QString with_host_field(const QString& text, size_t index, HostField field, const QString& value);

QString without_host(const QString& text, size_t index);

/// Adds a last line with a name that no host has yet.
QString with_new_host(const QString& text);

}  // namespace lockstep::ui
