lockstep_library(os
  SOURCES file_trust.cpp folders.cpp private_socket.cpp shared_library.cpp subprocess.cpp waiting.cpp
  PUBLIC lockstep::base
  PRIVATE ${CMAKE_DL_LIBS})
