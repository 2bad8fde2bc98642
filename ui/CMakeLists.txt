# The manual is compiled in, so Help needs no installed file and always describes this very build.
file(GLOB manual_files RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
  "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md" "${PROJECT_SOURCE_DIR}/docs/images/*.png")
list(TRANSFORM manual_files REPLACE ".+" "<file alias=\"\\0\">${PROJECT_SOURCE_DIR}/\\0</file>")
list(JOIN manual_files "\n" manual_entries)
file(CONFIGURE OUTPUT manual.qrc CONTENT "<RCC><qresource prefix=\"/manual\">\n@manual_entries@\n</qresource></RCC>\n" @ONLY)

# The time goes inside Qt, so more optimisation here would only slow the build.
add_compile_options($<$<CONFIG:Release>:-O1>)
lockstep_headers(ui HEADERS ${LOCKSTEP_QT_HEADERS} LIBRARIES Qt6::Widgets Qt6::Charts)

# Headers are listed only where they declare signals, for moc.
lockstep_library(ui
  SOURCES
    storage/documents.cpp storage/rescue.cpp storage/worker.cpp
    models/audit.cpp models/audit.h models/casebook.cpp models/casebook.h models/cluster.cpp models/cluster.h
    models/controller_link.cpp models/controller_link.h models/conversation.cpp models/conversation.h
    models/conversation_data.cpp models/errand.cpp models/errand.h models/fields.cpp models/history.cpp models/history.h
    models/host_models.cpp models/hostfile_document.cpp models/hostfile_document.h models/hostfile_edits.cpp
    models/job.cpp models/job.h models/job_fields.cpp models/log_model.cpp models/memory_use.cpp models/plan_preview.cpp
    models/plan_preview.h models/rank_model.cpp models/sampling_fields.cpp models/selection.h models/services.cpp
    models/session.cpp models/session.h models/standing.cpp models/timeline.cpp models/token_model.cpp
    models/turn_tree.cpp models/wording.cpp
    widgets/controls.cpp widgets/dialogs.cpp widgets/evidence_view.cpp widgets/field_form.cpp widgets/field_form.h
    widgets/hostfile_editor.cpp widgets/legend.cpp widgets/login_questions.cpp widgets/markdown.cpp widgets/painting.cpp
    widgets/picker.cpp widgets/plan_picture.cpp widgets/rank_views.cpp widgets/text_fields.cpp widgets/theme.cpp
    widgets/interruption.cpp widgets/plan_sizes.cpp widgets/time_chart.cpp widgets/timeline_view.cpp widgets/transcript.cpp
    pages/api_card.cpp pages/batch_card.cpp pages/cluster_page.cpp pages/composer.cpp pages/diagnose_page.cpp
    pages/host_card.cpp pages/hostfile_card.cpp pages/job_commands.cpp pages/job_form.cpp pages/job_form.h
    pages/launch_page.cpp pages/log_view.cpp pages/model_browser.cpp pages/monitor_page.cpp pages/monitor_panel.cpp
    pages/playground_page.cpp pages/timeline_panel.cpp pages/token_dialog.cpp pages/welcome_page.cpp
    help/manual.cpp help/manual_view.cpp help/manual_window.cpp
    window/held_documents.cpp window/help_commands.cpp window/main_window.cpp window/verdict_banner.cpp
    window/view_commands.cpp
    ${PROJECT_SOURCE_DIR}/resources/console.qrc ${CMAKE_CURRENT_BINARY_DIR}/manual.qrc
  PUBLIC lockstep::detached Qt6::Widgets Qt6::Charts
  PRIVATE lockstep::audit lockstep::checkpoint lockstep::supervisor)
set_target_properties(lockstep_ui PROPERTIES AUTOMOC ON AUTORCC ON)
