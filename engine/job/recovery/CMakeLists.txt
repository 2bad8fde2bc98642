lockstep_library(supervisor
  SOURCES
    crash_trial.cpp device_strikes.cpp incident_keeper.cpp open_requests.cpp recovery_policy.cpp rehearsal.cpp
    restart_budget.cpp restart_choice.cpp stall_clock.cpp supervised_job.cpp supervisor.cpp
  PUBLIC lockstep::incidents)
