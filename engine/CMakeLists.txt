# A library links only to those listed before it.
foreach(folder
    base base/unicode os api diagnosis/recorder
    inference/backend inference/links inference/checkpoint inference/hub inference/text inference/grammar
    inference/model inference/planner inference/runtime diagnosis/selftest
    cluster/protocol cluster cluster/agent
    diagnosis/verdicts diagnosis/incidents job diagnosis/audit
    serving job/daemon)
  add_subdirectory(${folder})
endforeach()
