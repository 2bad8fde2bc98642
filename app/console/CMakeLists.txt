add_executable(lockstep-console desktop.cpp main.cpp)
target_link_libraries(lockstep-console PRIVATE lockstep::ui lockstep::options)
