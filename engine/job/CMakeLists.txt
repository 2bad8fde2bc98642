lockstep_library(controller
  SOURCES
    controller.cpp host_link.cpp job_watch.cpp outage_watch.cpp request_book.cpp request_window.cpp running_job.cpp
    launch/addresses.cpp launch/file_sender.cpp launch/gather_trial.cpp launch/host_checks.cpp launch/job_pin.cpp
    launch/launch.cpp launch/library_choice.cpp launch/pair_probe.cpp launch/placement.cpp launch/preparation.cpp
  PUBLIC lockstep::cluster lockstep::planner lockstep::protocol lockstep::verdicts
  PRIVATE lockstep::agent lockstep::hub)
