lockstep_library(job
  SOURCES
    controller.cpp job.cpp request_table.cpp
    attempt/cluster_attempt.cpp attempt/host_link.cpp attempt/outage_watch.cpp attempt/rank_watch.cpp
    launch/addresses.cpp launch/file_sender.cpp launch/gather_trial.cpp launch/host_checks.cpp launch/job_pin.cpp
    launch/launch.cpp launch/library_choice.cpp launch/nccl_network.cpp launch/pair_probe.cpp launch/placement.cpp
    launch/preparation.cpp launch/rate_cache.cpp launch/trial_setup.cpp
    recovery/answer_log.cpp
    recovery/crash_trial.cpp recovery/device_strikes.cpp recovery/grace_timer.cpp recovery/incident_keeper.cpp
    recovery/recovery_policy.cpp recovery/rehearsal.cpp recovery/restart_budget.cpp recovery/suspects.cpp
  PUBLIC lockstep::cluster lockstep::incidents lockstep::planner
  PRIVATE lockstep::agent lockstep::hub)
