lockstep_library(runtime
  SOURCES fingerprint.cpp generation.cpp intake.cpp leader.cpp lookup_drafter.cpp page_pool.cpp rank.cpp request.cpp
          scheduler.cpp speculator.cpp step_plan.cpp tracer.cpp worker.cpp
  PUBLIC lockstep::plan lockstep::text
  PRIVATE lockstep::checkpoint)
