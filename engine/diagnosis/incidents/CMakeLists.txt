lockstep_library(incidents
  SOURCES incident.cpp incident_file.cpp trace.cpp
  PUBLIC lockstep::controller)
