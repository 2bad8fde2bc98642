lockstep_test(checkpoint
  SOURCES checkpoint_test.cpp locate_test.cpp mock_hub.cpp torch_file_test.cpp
  LIBRARIES lockstep::checkpoint lockstep::hub OpenSSL::Crypto)
