target_sources(lockstep_cli PRIVATE commands.cpp)
target_link_libraries(lockstep_cli PUBLIC lockstep::detached)
