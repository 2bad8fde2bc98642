lockstep_library(serving
  SOURCES
    api_response.cpp api_server.cpp batch_loop.cpp call_reply.cpp conversation.cpp dispatcher.cpp health.cpp metrics.cpp
    output_format.cpp parameters.cpp request_log.cpp tokenize_call.cpp update.cpp verdict_json.cpp
    anthropic/messages_call.cpp anthropic/messages_reply.cpp
    batch/batch.cpp batch/batch_input.cpp batch/batch_options.cpp batch/batch_output.cpp batch/batch_permissions.cpp
    batch/batch_prompt.cpp batch/batch_record_options.cpp batch/batch_result.cpp batch/json_records.cpp
    batch/model_stamp.cpp batch/openai_batch.cpp batch/provenance.cpp batch/result_folder.cpp batch/result_lines.cpp
    batch/table_records.cpp
    verify/recipe.cpp verify/recorded_answer.cpp verify/verification.cpp
    chat/chat.cpp chat/saved_chat.cpp
    http/access.cpp http/http_message.cpp http/http_server.cpp http/lazy_text.cpp http/peer_user.cpp
    mii/mii.cpp
    openai/chat_prompt.cpp openai/openai_call.cpp openai/openai_reply.cpp openai/score_json.cpp
    responses/responses_call.cpp responses/responses_reply.cpp
  PUBLIC lockstep::job
  PRIVATE lockstep::checkpoint lockstep::hub lockstep::unicode OpenSSL::SSL Boost::headers ZLIB::ZLIB
    PkgConfig::XxHash "${CSV_LIBRARY}")

# Beast 1.74 asserts on a valid chunked body that is cut at an unlucky byte, which would let a client end the process.
lockstep_compile_alone(http/http_server.cpp -DBOOST_DISABLE_ASSERTS -DBOOST_ASIO_NO_DEPRECATED)
