#include <QBoxLayout>
#include <QMenu>
#include <QPlainTextEdit>
#include <QPushButton>

#include "engine/base/json_view.h"
#include "engine/job/daemon/client.h"
#include "ui/pages/serving/serving_cards.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

std::span<const FieldSpec> api_specs() {
  static const std::vector<FieldSpec> specs{
      {"host", "Listen on", "127.0.0.1", "Any address but loopback needs a key."},
      {"port", "Port", "8000", "0 picks a free one."},
      {"key", "API key", "None", "What clients must present. It is never saved.", FieldKind::Secret},
      {"name", "Model name", "As launched", "The name that clients see."},
  };
  return specs;
}

class ApiCard : public Card {
 public:
  ApiCard(Session& session, QMenu& menu) : Card("HTTP API"), session_(session) {
    set_subtitle("For OpenAI's and MII's clients");
    toggle_ = menu.addAction("Serve", this, &ApiCard::toggle);
    copy_ = menu.addAction("Cop&y the API's address", this, [this] { copy_text(address()); });
    copy_->setIconText("Copy address");
    header()->addWidget(make_button(toggle_, "primary"));
    QPushButton* copy = make_button(copy_);
    confirm_copying(copy);
    status_->setObjectName("api status");
    example_->setAccessibleName("Example call");
    example_->setProperty("look", "flat");
    example_->setReadOnly(true);
    example_->setFont(code_font());
    QHBoxLayout* state = row_of({status_, copy});
    state->setStretch(0, 1);
    state->setAlignment(status_, Qt::AlignVCenter);
    body()->addWidget(form_);
    body()->addSpacing(4);
    body()->addLayout(state);
    body()->addWidget(example_, 1);
    form_->set_values(to_fields(session.settings.get("api")));
    connect(form_, &FieldForm::changed, this, &ApiCard::refresh);
    connect(&session.job, &Job::changed, this, &ApiCard::refresh);
    refresh();
  }

 private:
  /// What an OpenAI client takes as its base URL; empty while nothing is served.
  QString address() const {
    const std::optional<std::string>& url = session_.job.summary().api_url;
    return session_.job.state().active() && url ? to_qt(*url + "/v1") : QString();
  }

  ApiOptions options() const {
    const FieldValues values = form_->values();
    const FieldReader read(values, api_specs());
    ApiOptions api{.model = values.contains("name") ? read.text("name") : session_.job.state().options.model};
    if (values.contains("host")) api.host = read.text("host");
    if (values.contains("key")) api.key = read.text("key");
    api.port = read.whole("port").value_or(api.port);
    validate(api);
    return api;
  }

  QString obstacle() const {
    if (QString reason = text_obstacle(session_.job.state()); !reason.isEmpty()) return reason;
    try {
      options();
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }

  void stop_serving() {
    const auto stop = [this] { session_.job.client().serve(std::nullopt); };
    const int open = session_.job.summary().running_sequences + session_.job.summary().waiting_sequences;
    if (open == 0) return stop();
    ask(this, "Stop serving?",
        "Clients of the API at " + address() + " lose their open calls." +
            phrase("\n\nOpen now in the whole job: {}.", counted(open, "answer")),
        {{"Stop anyway", stop}, {"Cancel"}});
  }

  void toggle() {
    Q_EMIT session_.page_wanted(Page::Serve);
    if (!address().isEmpty()) return stop_serving();
    FieldValues values = form_->values();
    values.remove("key");
    session_.settings.set("api", to_json(values));
    session_.job.client().serve(options());
  }

  QString example() const {
    const JobState& job = session_.job.state();
    const bool chat = job.model && job.model->has_chat_template;
    const std::string model = form_->values().value("name", to_qt(job.options.model)).toStdString();
    const QString body = phrase("{{\"model\": {},\n       {}}}", to_json_string(model),
                                chat ? R"("messages": [{"role": "user", "content": "Hi"}])" : R"("prompt": "Hello")");
    return "curl " + address() + (chat ? "/chat" : "") + "/completions \\\n  -H 'Content-Type: application/json' \\\n" +
           (form_->values().contains("key") ? "  -H \"Authorization: Bearer $API_KEY\" \\\n" : "") + "  -d '" +
           QString(body).replace('\'', R"('\'')") + "'";
  }

  void refresh() {
    const bool serving = !address().isEmpty();
    const QString reason = serving ? QString() : obstacle();
    const std::optional<Failure>& failure = session_.job.summary().api_failure;
    toggle_->setText(serving ? "Stop ser&ving" : "Start ser&ving");
    set_obstacle(toggle_, reason);
    set_obstacle(copy_, serving ? "" : "The API is off.");
    form_->setDisabled(serving);
    Status status = serving ? Status{Icon::Check, Tone::Good, "Serving", address()}
                            : Status{Icon::Ring, Tone::Muted, "Off", reason};
    if (reason.isEmpty() && failure) status = {Icon::Cross, Tone::Bad, "Off", to_qt(failure->message)};
    status_->set_status(status);
    if (const QString text = serving ? example() : QString(); text != example_->toPlainText())
      example_->setPlainText(text);
  }

  Session& session_;
  QAction* toggle_ = nullptr;
  QAction* copy_ = nullptr;
  FieldForm* form_ = new FieldForm(api_specs(), 2);
  StatusNote* status_ = new StatusNote;
  QPlainTextEdit* example_ = new QPlainTextEdit;
};

}  // namespace

QWidget* make_api_card(Session& session, QMenu& menu) { return new ApiCard(session, menu); }

}  // namespace lockstep::ui
