lockstep_library(supervisor
  SOURCES incident.cpp incident_file.cpp incident_keeper.cpp open_requests.cpp restart_choice.cpp supervisor.cpp
          trace.cpp
  PUBLIC lockstep::controller)
