lockstep_library(controller
  SOURCES controller.cpp host_link.cpp job_watch.cpp launch.cpp placement.cpp request_book.cpp running_job.cpp
  PUBLIC lockstep::cluster lockstep::diagnosis lockstep::plan lockstep::protocol lockstep::runtime
  PRIVATE lockstep::agent)
