lockstep_test(checkpoint
  SOURCES checkpoint_test.cpp gguf_hub_test.cpp gguf_test.cpp locate_test.cpp mock_hub.cpp quantised_test.cpp
          torch_file_test.cpp
  LIBRARIES lockstep::checkpoint lockstep::hub lockstep::test_gguf OpenSSL::Crypto)
