target_sources(lockstep_cli PRIVATE audit.cpp commands.cpp selftest.cpp)
target_link_libraries(lockstep_cli PRIVATE lockstep::agent lockstep::audit lockstep::cpu lockstep::cuda_loader lockstep::selftest)
