lockstep_library(os
  SOURCES
    file_trust.cpp files.cpp folders.cpp log.cpp model_files.cpp nccl_settings.cpp private_socket.cpp process.cpp
    shared_library.cpp stream_ends.cpp subprocess.cpp waiting.cpp
  PUBLIC lockstep::base
  PRIVATE spdlog::spdlog ${CMAKE_DL_LIBS})
# Few lines are logged, and optimising spdlog's templates would take longer than the rest of this library.
lockstep_compile_alone(log.cpp -O0)
