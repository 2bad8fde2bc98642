lockstep_library(agent
  SOURCES
    agent.cpp connection.cpp controller_line.cpp file_receiver.cpp known_traffic.cpp query_thread.cpp
    rank_process.cpp relay.cpp supervised_rank.cpp trial_rank.cpp
    inspection/inspection.cpp inspection/stack.cpp inspection/stillness.cpp inspection/thread_watch.cpp
    survey/gpu_libraries.cpp survey/host_survey.cpp survey/link_probe.cpp survey/model_survey.cpp
    survey/rdma_survey.cpp survey/vocabulary_check.cpp
  PUBLIC lockstep::os lockstep::protocol
  PRIVATE lockstep::checkpoint lockstep::hub lockstep::runtime lockstep::selftest PkgConfig::LibDw ${CMAKE_DL_LIBS})
