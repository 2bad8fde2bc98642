lockstep_library(runtime
  SOURCES fingerprint.cpp generation.cpp generation_config.cpp intake.cpp intake_thread.cpp leader.cpp
          logit_processor.cpp lookup_drafter.cpp page_pool.cpp rank.cpp request.cpp scheduler.cpp speculator.cpp
          step_plan.cpp tracer.cpp waiting_line.cpp worker.cpp
  PUBLIC lockstep::plan lockstep::text
  PRIVATE lockstep::checkpoint)
