lockstep_library(runtime
  SOURCES fingerprint.cpp page_pool.cpp
          generation.cpp intake.cpp leader.cpp rank.cpp request.cpp sampler.cpp scheduler.cpp step_plan.cpp worker.cpp
  PUBLIC lockstep::plan lockstep::text
  PRIVATE lockstep::checkpoint)
