add_executable(lockstep-console desktop.cpp main.cpp)
lockstep_compile_together(lockstep-console)
target_link_libraries(lockstep-console PRIVATE lockstep::ui lockstep::options Qt6::DBus)
# A job's controller runs in the terminal program, so that it can outlast the window.
add_dependencies(lockstep-console lockstep lockstep-node)
