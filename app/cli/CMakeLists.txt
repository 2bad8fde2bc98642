lockstep_library(cli
  SOURCES answer_printer.cpp bench.cpp bench_figures.cpp generate.cpp generation_arguments.cpp hosts.cpp
          job_session.cpp json_format.cpp plan.cpp terminal.cpp tokenize.cpp
  PUBLIC lockstep::controller lockstep::options
  PRIVATE lockstep::checkpoint lockstep::text PkgConfig::Utf8proc)

add_executable(lockstep main.cpp)
target_link_libraries(lockstep PRIVATE lockstep::cli)
add_dependencies(lockstep lockstep-node)
