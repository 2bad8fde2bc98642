lockstep_library(unicode
  SOURCES encoding.cpp harmless.cpp utf8.cpp
  PUBLIC lockstep::base
  PRIVATE PkgConfig::Utf8proc)
