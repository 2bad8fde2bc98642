lockstep_library(cli
  SOURCES answer_printer.cpp batch.cpp bench.cpp bench_figures.cpp bench_report.cpp chat.cpp generate.cpp
          generation_arguments.cpp job_session.cpp json_format.cpp line_reader.cpp plan.cpp prompt_arguments.cpp
          serve.cpp terminal.cpp tokenize.cpp
  PUBLIC lockstep::controller lockstep::options lockstep::serving
  PRIVATE lockstep::checkpoint lockstep::text PkgConfig::Utf8proc)
foreach(folder checks cluster detached faults)
  add_subdirectory(${folder})
endforeach()

add_executable(lockstep main.cpp)
target_link_libraries(lockstep PRIVATE lockstep::cli)
add_dependencies(lockstep lockstep-node)
# It travels in the bundle too.
target_link_options(lockstep PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH "$ORIGIN/../lib")
