lockstep_library(protocol
  SOURCES codec.cpp framing.cpp node_command.cpp wire.cpp
  PUBLIC lockstep::recorder
  PRIVATE lockstep::unicode)
