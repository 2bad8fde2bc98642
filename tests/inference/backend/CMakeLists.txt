lockstep_test(backend SOURCES backend_test.cpp sampler_test.cpp shared_prefixes_test.cpp LIBRARIES lockstep::backend)
