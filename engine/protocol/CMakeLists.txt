lockstep_library(protocol
  SOURCES codec.cpp framing.cpp wire.cpp
  PUBLIC lockstep::backend
  PRIVATE lockstep::text)
