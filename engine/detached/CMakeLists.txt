lockstep_library(detached
  SOURCES
    codec.cpp job_entry.cpp job_socket.cpp job_summary.cpp request_router.cpp carried_job.cpp
    client.cpp finder.cpp gateway_link.cpp
    api_service.cpp batch_service.cpp crash_log.cpp gateway.cpp job_record.cpp local_jobs.cpp request_tally.cpp
    served_job.cpp server.cpp
  PUBLIC lockstep::serving
  PRIVATE lockstep::agent)
