#include "ui/state/fields/sampling_fields.h"

#include <QRegularExpression>

namespace lockstep::ui {
namespace {

QStringList words(const QString& text) {
  static const QRegularExpression separators(R"([,\s]+)");
  return text.split(separators, Qt::SkipEmptyParts);
}

/// Texts between bars. A backslash writes a line break as \n, a tab as \t, and any other character as itself.
std::vector<std::string> read_stop_strings(const QString& text) {
  QStringList strings{QString()};
  for (qsizetype at = 0; at < text.size(); ++at) {
    if (text[at] == '|') {
      strings.emplace_back();
    } else if (text[at] == '\\' && at + 1 < text.size()) {
      const QChar escaped = text[++at];
      strings.back() += escaped == 'n' ? QChar('\n') : escaped == 't' ? QChar('\t') : escaped;
    } else {
      strings.back() += text[at];
    }
  }
  std::vector<std::string> result;
  for (const QString& string : strings) {
    if (!string.isEmpty()) result.push_back(string.toStdString());
  }
  return result;
}

}  // namespace

std::span<const FieldSpec> sampling_specs() {
  static const std::vector<FieldSpec> specs{
      {"temperature", "Temperature", "Default", "0 always takes the likeliest token. The default is the model's own."},
      {"top-p", "Top-p", "Default", "Samples from the likeliest tokens that add up to this probability."},
      {"top-k", "Top-k", "Default", "Samples from this many of the likeliest tokens. 0 is off."},
      {"min-p", "Min-p", "Default", "Leaves out tokens that are less likely than this share of the likeliest."},
      {"seed", "Seed", "Random", "The same seed gives the same answer, on any split."},
      {"sequences", "Sequences", "1", "Answers to the same prompt, shown side by side."},
      {"max-new-tokens", "Max tokens", "Default", "The longest answer. The default is the model's own, or else 256."},
      {"min-new-tokens", "Min tokens", "Default", "The model may not end its answer before this many tokens."},
      {"repetition-penalty", "Repetition", "Default", "Above 1, tokens of the prompt and the answer become rarer."},
      {"presence-penalty", "Presence", "0", "Taken off the logit of each token that the answer holds already."},
      {"frequency-penalty", "Frequency", "0", "Taken off a token's logit for each time that the answer holds it."},
      {"logit-bias", "Logit bias", "None", "Token ids and what to add to their logits, such as 50256:-100, 13:2."},
      {.key = "stop",
       .caption = "Stop at",
       .when_empty = "Texts, with | between them and \\n for a line break",
       .tip = "The answer ends before any of these texts.",
       .columns = 3},
      {"end-tokens", "End tokens", "Default", "Token ids that end the answer, in place of the model's."},
      {.key = "ignore-eos",
       .caption = "Ignore end tokens",
       .tip = "Write on until the token limit.",
       .kind = FieldKind::Flag,
       .columns = 2},
  };
  return specs;
}

GenerationOptions read_sampling(const FieldValues& fields) {
  const FieldReader read(fields, sampling_specs());
  GenerationOptions options{.max_new_tokens = read.whole("max-new-tokens", 1),
                            .min_new_tokens = read.whole("min-new-tokens"),
                            .temperature = read.number("temperature"),
                            .top_k = read.whole("top-k"),
                            .top_p = read.number("top-p"),
                            .min_p = read.number("min-p"),
                            .repetition_penalty = read.number("repetition-penalty"),
                            .seed = read.unsigned_whole("seed"),
                            .sequences = read.whole("sequences", 1).value_or(1),
                            .stop = read_stop_strings(fields.value("stop")),
                            .ignore_eos = read.flag("ignore-eos"),
                            .presence_penalty = read.number("presence-penalty").value_or(0),
                            .frequency_penalty = read.number("frequency-penalty").value_or(0)};
  for (const QString& word : words(fields.value("end-tokens"))) {
    bool is_id = false;
    options.eos_tokens.push_back(word.toInt(&is_id));
    if (!is_id) read.refuse("end-tokens", "token ids, such as 2, 50256");
  }
  for (const QString& word : words(fields.value("logit-bias"))) {
    bool is_id = false;
    bool is_bias = false;
    options.logit_bias.push_back({word.section(':', 0, 0).toInt(&is_id), word.section(':', 1).toDouble(&is_bias)});
    if (!is_id || !is_bias) read.refuse("logit-bias", "pairs such as 50256:-100, 13:2");
  }
  validate(options);
  return options;
}

}  // namespace lockstep::ui
