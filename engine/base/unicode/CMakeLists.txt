lockstep_library(unicode
  SOURCES encoding.cpp utf8.cpp
  PUBLIC lockstep::base
  PRIVATE PkgConfig::Utf8proc)
