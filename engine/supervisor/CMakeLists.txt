lockstep_library(supervisor
  SOURCES folders.cpp incident.cpp incident_file.cpp incident_keeper.cpp open_requests.cpp restart_choice.cpp
          stall_clock.cpp supervisor.cpp trace.cpp
  PUBLIC lockstep::controller)
