lockstep_library(cli
  SOURCES
    commands.cpp generation_arguments.cpp job_session.cpp prompt_arguments.cpp
    commands/audit.cpp commands/batch.cpp commands/bench.cpp commands/bench_figures.cpp commands/bench_report.cpp
    commands/chat.cpp commands/explain.cpp commands/generate.cpp commands/hosts.cpp
    commands/plan.cpp commands/selftest.cpp commands/serve.cpp commands/tokenize.cpp commands/verify.cpp
    detached/attach.cpp detached/attached_job.cpp detached/job_choice.cpp detached/job_report.cpp
    detached/job_search.cpp detached/jobs.cpp detached/service_arguments.cpp detached/start.cpp detached/stop.cpp
    doctor/check_report.cpp doctor/doctor.cpp doctor/job_checks.cpp
    terminal/answer_printer.cpp terminal/host_dialogue.cpp terminal/interrupts.cpp terminal/json_format.cpp
    terminal/line_reader.cpp terminal/terminal.cpp terminal/text_format.cpp
  PUBLIC lockstep::daemon lockstep::options
  PRIVATE lockstep::agent lockstep::audit lockstep::hub lockstep::cpu lockstep::cuda_loader lockstep::selftest
    lockstep::text PkgConfig::LibEdit PkgConfig::Utf8proc)

lockstep_program(lockstep SOURCES main.cpp LIBRARIES lockstep::cli PROGRAMS lockstep-node)
# It travels in the bundle too.
target_link_options(lockstep PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH "$ORIGIN/../lib")

add_subdirectory(reference)
