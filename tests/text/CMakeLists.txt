lockstep_test(text SOURCES older_files_test.cpp template_test.cpp tokenizer_test.cpp LIBRARIES lockstep::text)
