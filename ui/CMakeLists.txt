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
lockstep_library(ui BY_FOLDER
  SOURCES
    help/manual.cpp help/manual_view.cpp help/manual_window.cpp
    item_models/incident_list.cpp item_models/incident_list.h item_models/log_model.cpp
    item_models/rank_model.cpp item_models/standing.cpp item_models/token_model.cpp
    pages/job_commands.cpp
    pages/cluster/cluster_page.cpp pages/cluster/host_card.cpp pages/cluster/hostfile_card.cpp
    pages/diagnose/diagnose_page.cpp
    pages/launch/job_form.cpp pages/launch/job_form.h pages/launch/launch_page.cpp pages/launch/model_browser.cpp
    pages/monitor/log_view.cpp pages/monitor/monitor_page.cpp pages/monitor/timeline_panel.cpp
    pages/playground/composer.cpp pages/playground/monitor_panel.cpp pages/playground/playground_page.cpp
    pages/playground/token_dialog.cpp
    pages/serving/api_card.cpp pages/serving/batch_card.cpp
    pages/welcome/welcome_page.cpp
    state/selection.h state/session.cpp state/session.h state/wording.cpp
    state/chat/conversation.cpp state/chat/conversation.h state/chat/conversation_data.cpp state/chat/turn_tree.cpp
    state/cluster/cluster.cpp state/cluster/cluster.h state/cluster/host_query.cpp state/cluster/host_query.h
    state/cluster/hostfile_document.cpp state/cluster/hostfile_document.h state/cluster/hostfile_edits.cpp
    state/fields/fields.cpp state/fields/job_fields.cpp state/fields/sampling_fields.cpp
    state/job/audit.cpp state/job/audit.h state/job/controller_link.cpp state/job/controller_link.h
    state/job/history.cpp state/job/history.h state/job/job.cpp state/job/job.h state/job/memory_use.cpp
    state/job/plan_preview.cpp state/job/plan_preview.h state/job/services.cpp state/job/timeline.cpp
    storage/documents.cpp storage/rescue.cpp storage/worker.cpp storage/worker.h
    widgets/controls.cpp widgets/dialogs.cpp widgets/field_form.cpp widgets/field_form.h widgets/interruption.cpp
    widgets/login_questions.cpp widgets/painting.cpp widgets/picker.cpp widgets/theme.cpp
    widgets/charts/legend.cpp widgets/charts/plan_picture.cpp widgets/charts/plan_sizes.cpp
    widgets/charts/rank_views.cpp widgets/charts/time_chart.cpp widgets/charts/timeline_view.cpp
    widgets/text/evidence_view.cpp widgets/text/hostfile_editor.cpp widgets/text/markdown.cpp
    widgets/text/markdown_parser.cpp widgets/text/text_fields.cpp widgets/text/transcript.cpp
    window/held_documents.cpp window/help_commands.cpp window/main_window.cpp window/verdict_banner.cpp
    window/view_commands.cpp
    ${PROJECT_SOURCE_DIR}/resources/console.qrc ${CMAKE_CURRENT_BINARY_DIR}/manual.qrc
  PUBLIC lockstep::daemon Qt6::Widgets Qt6::Charts
  PRIVATE lockstep::audit lockstep::hub lockstep::job lockstep::unicode PkgConfig::Md4c)
set_target_properties(lockstep_ui PROPERTIES AUTOMOC ON AUTORCC ON)
