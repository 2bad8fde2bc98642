lockstep_library(agent
  SOURCES agent.cpp connection.cpp errand_thread.cpp host_survey.cpp node_command.cpp private_socket.cpp process.cpp rank_process.cpp
          relay.cpp supervised_rank.cpp
  PUBLIC lockstep::protocol
  PRIVATE lockstep::checkpoint lockstep::model lockstep::runtime)
