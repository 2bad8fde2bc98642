lockstep_library(protocol
  SOURCES codec.cpp framing.cpp
  PUBLIC lockstep::backend
  PRIVATE PkgConfig::Utf8proc)
