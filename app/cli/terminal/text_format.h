#pragma once

#include <string>
#include <vector>

namespace lockstep::cli {

/// Aligned columns, a line for each row. The first `text_columns` are flush left, and the others flush right.
std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t text_columns);

/// As the user would type it in a shell.
std::string shell_word(const std::string& word);

}  // namespace lockstep::cli
