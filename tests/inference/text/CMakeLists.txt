lockstep_test(text
  SOURCES chat_encoder_test.cpp gguf_test.cpp older_files_test.cpp settings_test.cpp template_test.cpp tokenizer_test.cpp
  LIBRARIES lockstep::text lockstep::test_gguf)
