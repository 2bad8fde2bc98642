lockstep_library(serving
  SOURCES
    access.cpp api_response.cpp api_server.cpp dispatcher.cpp health.cpp http_message.cpp http_server.cpp lazy_text.cpp
    metrics.cpp mii.cpp openai_call.cpp openai_reply.cpp parameters.cpp update.cpp verdict_json.cpp
    batch.cpp batch_folder.cpp batch_input.cpp batch_options.cpp batch_output.cpp batch_permissions.cpp
    batch_record_options.cpp batch_result.cpp json_records.cpp model_stamp.cpp
    chat.cpp saved_chat.cpp
  PUBLIC lockstep::supervisor
  PRIVATE lockstep::checkpoint lockstep::cluster lockstep::text OpenSSL::Crypto Boost::headers ZLIB::ZLIB PkgConfig::XxHash)

# Beast 1.74 asserts on a valid chunked body that is cut at an unlucky byte, which would let a client end the process.
lockstep_compile_alone(http_server.cpp -DBOOST_DISABLE_ASSERTS -DBOOST_ASIO_NO_DEPRECATED)
