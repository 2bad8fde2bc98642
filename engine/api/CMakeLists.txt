lockstep_library(api
  SOURCES drill.cpp plan.cpp quantised_rows.cpp request.cpp site.cpp stored_modules.cpp
  PUBLIC lockstep::os)
