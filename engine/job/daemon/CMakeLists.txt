lockstep_library(daemon
  SOURCES
    batch_service.cpp carried_job.cpp client.cpp codec.cpp crash_log.cpp finder.cpp gateway.cpp gateway_link.cpp
    job_entry.cpp job_record.cpp job_summary.cpp local_jobs.cpp served_job.cpp server.cpp
  PUBLIC lockstep::serving
  PRIVATE lockstep::agent)
