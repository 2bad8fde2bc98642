lockstep_library(api
  SOURCES drill.cpp plan.cpp request.cpp site.cpp
  PUBLIC lockstep::os)
