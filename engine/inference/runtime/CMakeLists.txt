lockstep_library(runtime
  SOURCES
    leader.cpp logit_reader.cpp rank.cpp step_plan.cpp tracer.cpp worker.cpp
    health/device_rates.cpp health/known_answer.cpp health/scrubber.cpp
    kv_cache/kv_cache_manager.cpp kv_cache/page_pool.cpp kv_cache/state_cache.cpp kv_cache/window_cache.cpp
    requests/answer_stream.cpp requests/generation_config.cpp requests/input_processor.cpp requests/input_thread.cpp
    requests/logit_processor.cpp requests/mask_memory.cpp requests/mask_pool.cpp requests/output_processor.cpp
    requests/output_thread.cpp requests/sequence.cpp
    scheduling/scheduler.cpp
    speculation/acceptance.cpp speculation/draft_runner.cpp speculation/lookup_drafter.cpp speculation/model_drafter.cpp
    speculation/speculator.cpp
  PUBLIC lockstep::grammar lockstep::links lockstep::planner lockstep::text
  PRIVATE lockstep::checkpoint)
