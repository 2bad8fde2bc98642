lockstep_library(node_command SOURCES node_command.cpp PUBLIC lockstep::base)

lockstep_library(agent
  SOURCES agent.cpp connection.cpp errand_thread.cpp host_survey.cpp private_socket.cpp process.cpp rank_process.cpp
          relay.cpp supervised_rank.cpp
  PUBLIC lockstep::node_command lockstep::protocol
  PRIVATE lockstep::checkpoint lockstep::model lockstep::runtime)
add_subdirectory(inspection)
