lockstep_library(base
  SOURCES dtype.cpp exact_math.cpp json.cpp json_view.cpp secrets.cpp setting.cpp strings.cpp units.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
