target_sources(lockstep_cli PRIVATE doctor.cpp host_dialogue.cpp hosts.cpp)
