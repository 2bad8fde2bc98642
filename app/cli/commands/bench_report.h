#pragma once

#include <string>

#include "app/cli/commands/bench_figures.h"

namespace lockstep::cli {

std::string bench_table(const BenchFigures& figures, int repeats);

/// One line, without its newline. Scripts rely on its keys: add, but never rename.
std::string bench_json(const BenchFigures& figures);

}  // namespace lockstep::cli
