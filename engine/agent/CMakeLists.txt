lockstep_library(node_command SOURCES node_command.cpp PUBLIC lockstep::base)

lockstep_library(agent
  SOURCES agent.cpp connection.cpp controller_line.cpp errand_thread.cpp file_receiver.cpp gather_rank.cpp
          gpu_libraries.cpp host_survey.cpp link_probe.cpp model_survey.cpp private_socket.cpp process.cpp
          rank_process.cpp relay.cpp supervised_rank.cpp
          inspection/inspection.cpp inspection/stack.cpp inspection/stillness.cpp inspection/thread_watch.cpp
  PUBLIC lockstep::node_command lockstep::protocol
  PRIVATE lockstep::checkpoint lockstep::model lockstep::plan lockstep::runtime PkgConfig::LibDw ${CMAKE_DL_LIBS})
