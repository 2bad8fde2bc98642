lockstep_library(controller
  SOURCES addresses.cpp controller.cpp file_sender.cpp gather_trial.cpp host_checks.cpp host_link.cpp job_pin.cpp
          job_watch.cpp launch.cpp library_choice.cpp outage_watch.cpp pair_probe.cpp placement.cpp preparation.cpp
          request_book.cpp request_window.cpp running_job.cpp
  PUBLIC lockstep::cluster lockstep::diagnosis lockstep::plan lockstep::protocol lockstep::runtime
  PRIVATE lockstep::agent lockstep::checkpoint)
