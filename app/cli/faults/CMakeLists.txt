target_sources(lockstep_cli PRIVATE commands.cpp)
