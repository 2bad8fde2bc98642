pkg_check_modules(LibDw REQUIRED IMPORTED_TARGET GLOBAL libdw)
target_sources(lockstep_agent PRIVATE inspection.cpp stack.cpp stillness.cpp thread_watch.cpp)
target_link_libraries(lockstep_agent PRIVATE PkgConfig::LibDw)
