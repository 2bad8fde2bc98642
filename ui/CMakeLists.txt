# Headers are listed only where they declare signals, for moc.
lockstep_library(ui
  SOURCES
    models/conversation.cpp models/conversation.h models/host_models.cpp models/job.cpp models/job.h
    models/log_model.cpp models/memory_history.cpp models/rank_model.cpp models/wording.cpp
    widgets/controls.cpp widgets/hostfile_editor.cpp widgets/memory_chart.cpp widgets/painting.cpp
    widgets/rank_views.cpp widgets/theme.cpp widgets/transcript.cpp widgets/verdict_banner.cpp
    pages/cluster_page.cpp pages/cluster_page.h pages/job_form.cpp pages/job_form.h pages/launch_page.cpp
    pages/log_page.cpp pages/main_window.cpp pages/monitor_panel.cpp pages/playground_page.cpp
    ${PROJECT_SOURCE_DIR}/resources/console.qrc
  PUBLIC lockstep::controller Qt6::Widgets Qt6::Charts)
set_target_properties(lockstep_ui PROPERTIES AUTOMOC ON AUTORCC ON)
# Qt would otherwise define `slots`, which the engine uses as a name.
target_compile_definitions(lockstep_ui PUBLIC QT_NO_KEYWORDS)
# The time goes inside Qt, so more optimisation here would only slow the build.
target_compile_options(lockstep_ui PRIVATE $<$<CONFIG:Release>:-O1>)
