lockstep_library(options
  SOURCES background_writer.cpp command_line.cpp console_arguments.cpp job_arguments.cpp output.cpp suggestion.cpp
  PUBLIC lockstep::api lockstep::unicode
  PRIVATE CLI11::CLI11)
# Parsing takes no time, and optimising CLI11 takes a long one.
lockstep_compile_alone(command_line.cpp -O0)
