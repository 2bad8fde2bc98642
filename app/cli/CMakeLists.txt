lockstep_library(cli
  SOURCES answer_printer.cpp batch.cpp bench.cpp bench_figures.cpp bench_report.cpp chat.cpp commands.cpp explain.cpp
          generate.cpp generation_arguments.cpp interrupts.cpp job_session.cpp json_format.cpp line_reader.cpp plan.cpp
          prompt_arguments.cpp serve.cpp terminal.cpp text_format.cpp tokenize.cpp
          checks/audit.cpp checks/selftest.cpp
          cluster/doctor.cpp cluster/host_dialogue.cpp cluster/hosts.cpp
          detached/attach.cpp detached/attached_job.cpp detached/controller.cpp detached/job_report.cpp
          detached/job_search.cpp detached/jobs.cpp detached/service_arguments.cpp detached/start.cpp detached/stop.cpp
  PUBLIC lockstep::controller lockstep::detached lockstep::options lockstep::serving
  PRIVATE lockstep::agent lockstep::audit lockstep::checkpoint lockstep::cpu lockstep::cuda_loader lockstep::selftest
          lockstep::text PkgConfig::Utf8proc)

lockstep_program(lockstep SOURCES main.cpp LIBRARIES lockstep::cli PROGRAMS lockstep-node)
# It travels in the bundle too.
target_link_options(lockstep PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH "$ORIGIN/../lib")

add_subdirectory(reference)
