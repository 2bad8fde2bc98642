lockstep_library(audit
  SOURCES audit.cpp comparison.cpp findings.cpp replay.cpp splits.cpp
  PUBLIC lockstep::job)
