lockstep_library(runtime
  SOURCES fingerprint.cpp generation.cpp intake.cpp leader.cpp page_pool.cpp rank.cpp request.cpp scheduler.cpp
          step_plan.cpp worker.cpp
  PUBLIC lockstep::plan lockstep::text
  PRIVATE lockstep::checkpoint)
