lockstep_library(recorder
  SOURCES recorder.cpp
  PUBLIC lockstep::api)
