target_sources(lockstep_cli PRIVATE
  attach.cpp attached_job.cpp commands.cpp job_report.cpp job_search.cpp jobs.cpp service_arguments.cpp start.cpp
  stop.cpp)
target_link_libraries(lockstep_cli PUBLIC lockstep::detached)
