target_sources(lockstep_cli PRIVATE host_dialogue.cpp hosts.cpp)
