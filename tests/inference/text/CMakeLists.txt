lockstep_test(text
  SOURCES
    answer_format_test.cpp chat_encoder_test.cpp gguf_test.cpp grammar_test.cpp older_files_test.cpp
    response_parser_test.cpp settings_test.cpp template_test.cpp tokenizer_test.cpp
  LIBRARIES lockstep::grammar lockstep::test_gguf)
