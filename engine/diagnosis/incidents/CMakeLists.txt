lockstep_library(incidents
  SOURCES incident.cpp incident_file.cpp incident_migration.cpp trace.cpp
  PUBLIC lockstep::protocol lockstep::verdicts)
