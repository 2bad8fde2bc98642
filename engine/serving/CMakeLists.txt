lockstep_library(serving
  SOURCES
    access.cpp api_server.cpp dispatcher.cpp http_connection.cpp http_server.cpp metrics.cpp mii.cpp openai_call.cpp
    openai_reply.cpp parameters.cpp verdict_json.cpp
    batch.cpp batch_input.cpp batch_options.cpp batch_output.cpp input_text.cpp json_records.cpp
    chat.cpp saved_chat.cpp
  PUBLIC lockstep::supervisor
  PRIVATE lockstep::cluster lockstep::text OpenSSL::Crypto PkgConfig::HttpLib PkgConfig::XxHash)
