lockstep_test(text SOURCES template_test.cpp tokenizer_test.cpp LIBRARIES lockstep::text)
