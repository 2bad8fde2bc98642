lockstep_library(diagnosis
  SOURCES checks.cpp diagnose.cpp hangs.cpp job_view.cpp launch_hangs.cpp losses.cpp verdict.cpp wording.cpp
  PUBLIC lockstep::backend)
