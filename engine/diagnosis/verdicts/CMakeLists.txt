lockstep_library(verdicts
  SOURCES
    checks.cpp decay.cpp diagnose.cpp evidence.cpp hangs.cpp job_view.cpp launch_hangs.cpp limits.cpp losses.cpp
    slowness.cpp verdict.cpp wording.cpp
  PUBLIC lockstep::recorder)
