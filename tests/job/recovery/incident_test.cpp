#include "engine/diagnosis/incidents/incident.h"

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <regex>

#include "engine/job/recovery/incident_keeper.h"
#include "engine/os/files.h"
#include "tests/job/recovery/verdicts.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

class Incidents : public CliTest {
 protected:
  Json crash() const {
    return last_line_of(run(on_fixture("generate", "llama",
                                       "--ranks 3 --stages 2 --prompt-ids 1,5 --ignore-eos --json "
                                       "--inject rank=2,step=4,site=layer.3.mlp.hidden,fault=crash")));
  }

 private:
  ScopedVariable state_{"XDG_STATE_HOME", folder().path()};
};

TEST_F(Incidents, GoToTheStateFolderAndAreDiagnosedAgainOffline) {
  const Json line = crash();
  const std::filesystem::path file = line.at("incident").get<std::string>();
  EXPECT_EQ(file.parent_path(), folder().path() / "lockstep/incidents");

  // The verdict comes from the recorders, and a file of another build may have more or fewer fields.
  Json stored = read_json_file(file);
  stored["verdict"]["message"] = "Forgotten.";
  stored["plan"].erase("links");
  stored["novelty"] = 1;
  write_file_atomically(file, dump_json(stored));
  const Json again = run_json({"explain", file}).at(0);
  for (const char* key : {"kind", "ranks", "step", "site", "message"})
    EXPECT_EQ(again["verdict"][key], line["verdict"][key]);

  const std::filesystem::path trace = folder().path() / "trace.json";
  EXPECT_THAT(run({"explain", file, "--trace", trace}).out,
              testing::StartsWith("exited: Rank 2 (localhost, CPU) was killed"));
  std::map<int, Json> last_spans;
  const Json events = read_json_file(trace).at("traceEvents");
  for (const Json& event : events) {
    if (event.at("ph") != "X") continue;
    EXPECT_GE(event.at("ts"), -1e-3);
    EXPECT_GE(event.at("dur"), 0);
    last_spans[event.at("tid")] = event;
  }
  EXPECT_EQ(last_spans.size(), 3);
  EXPECT_EQ(last_spans[2].at("name"), "layer.3.mlp.hidden (not entered)");
  expect_refusal({"explain", file, "--trace", file}, 2, "would overwrite");
}

TEST_F(Incidents, WhatIsNoSoundIncidentIsRefused) {
  const Json sound = read_json_file(crash().at("incident").get<std::string>());
  const auto expect_refused = [&](const char* pointer, const Json& value, const char* cause) {
    Json changed = sound;
    changed[Json::json_pointer(pointer)] = value;
    expect_refusal({"explain", folder().write("changed.json", dump_json(changed))}, 2, cause);
  };
  expect_refused("/version", 3, "of version 3");
  expect_refused("/format", "other", "not an incident file");
  expect_refused("/plan/stages/0/ranks/end", 99, "stages do not fit");
  expect_refused("/observation/ranks", Json::array(), "lacks an observation");
  expect_refused("/observation/ranks/0/status/recorder/phase", 99, "no known kind");
  expect_refused("/verdict/site", "layer.1.elsewhere", "no known site");
  expect_refused("/verdict/ranks", Json::array({3}), "outside the job");
  expect_refused("/plan/type", 4, "no known kind");
  expect_refused("/observation/ranks/0/status/recorder/records/0/step", INT64_MAX, "no count");
  expect_refused("/logs", Json(65537, Json::object()), "more than 65,536 items");
  expect_refused("/plan/ranks", Json(16385, Json::object()), "more than 16,384 ranks");
  std::filesystem::resize_file(folder().write("long.json", ""), (size_t{64} << 20) + 1);
  expect_refusal({"explain", folder().path() / "long.json"}, 2, "limit of 64.0 MiB");
  expect_refused("/logs", "none", "expected an array");
  expect_refusal({"explain", folder().write("cut.json", dump_json(sound).substr(0, 500))}, 2, "cut.json");
  expect_refusal({"explain", folder().write("list.json", "[]")}, 2, "not an incident file");
  expect_refusal({"explain", folder().path() / "missing"}, 2, "No such file");
  expect_refusal(
      on_fixture("generate", "llama", "--prompt-ids 1 --incident-dir") + Arguments{folder().path() / "list.json/in"}, 2,
      "Cannot write incident files");
}

TEST_F(Incidents, OfVersionOneOpenWhole) {
  const std::filesystem::path stored = fixture("formats/incident-1.json");
  const Incident incident = load_incident(stored);
  save_incident(incident, folder().path() / "again.json");
  const Json before = read_json_file(stored).flatten();
  const Json after = read_json_file(folder().path() / "again.json").flatten();
  const std::map<std::string, std::map<Json, Json>> names{
      {"/(verdict|history/.)/kind", {{0, "stalled"}}},
      {".*/records/[0-9]+/kind", {{0, "all-gather"}, {1, "send"}, {2, "receive"}}},
      {".*/(device|devices/.)/kind", {{0, "cpu"}}},
      {".*/(peer_link|links/./kind)", {{1, "PCIe"}, {3, "loopback"}}},
      {".*/phase", {{4, "running"}}},
      {".*/process", {{0, "alive"}}},
      {"/plan/type", {{0, "float32"}}},
      {"/plan/engine/draft", {{0, "none"}}},
      {"/plan/engine/int8_weights", {{false, "auto"}}},
      {"/version", {{1, 2}}}};
  for (const auto& item : before.items()) {
    std::string path = item.key();
    Json expected = item.value();
    for (const auto& [pattern, by_number] : names) {
      if (std::regex_match(path, std::regex(pattern))) expected = by_number.at(expected);
    }
    if (path.ends_with("/site/index")) continue;
    if (path.ends_with("/site/kind")) {
      path.resize(path.rfind('/'));
      const std::array<const char*, 7> sites{"embedding",
                                             "stage.{}.input",
                                             "layer.{}.attention.heads",
                                             "layer.{}.attention.output",
                                             "layer.{}.mlp.hidden",
                                             "layer.{}.mlp.output",
                                             "logits"};
      expected = fmt::format(fmt::runtime(sites.at(expected.get<size_t>())), before.at(path + "/index").get<int>());
    }
    for (const auto& [from, to] : {std::pair("portion", "shard_ratio"),
                                   {"sending_plan", "sending"},
                                   {"is_handover", "is_stage_transfer"},
                                   {"int8_weights", "quantisation"}}) {
      path = std::regex_replace(path, std::regex(from), to);
    }
    EXPECT_EQ(after.value(path, Json("absent")), expected) << path;
  }
  Incident forgotten = incident;
  forgotten.verdict = {};
  EXPECT_EQ(diagnose_again(forgotten).kind, VerdictKind::Stalled);
  EXPECT_THAT(diagnose_again(forgotten).message, testing::StartsWith("Rank 1 (localhost, CPU) has not entered"));
}

TEST(IncidentKeeper, KeepsOnlyThePromptsThatFit) {
  const TempFolder folder;
  Incident saved;
  IncidentKeeper keeper({.faults = {.incident_folder = folder.path(), .keeps_prompts = true}},
                        [&](const Incident& incident, const std::filesystem::path& /*file*/) { saved = incident; });
  constexpr size_t kMebibyte = size_t{1} << 20;
  const Prompt first = std::string(3 * kMebibyte, 'a');
  const Prompt too_large = std::vector<TokenId>(kMebibyte / sizeof(TokenId) + 1);
  const Prompt last = std::string(kMebibyte, 'b');
  keeper.note_requests({&first, &too_large, &last});
  Diagnosis diagnosis{Verdict{}};
  keeper.record(diagnosis);
  EXPECT_EQ(saved.open_requests, 3);
  ASSERT_EQ(saved.prompts.size(), 2);
  EXPECT_TRUE(std::get<std::string>(saved.prompts[1]) == std::get<std::string>(last));
}

TEST(Trace, AlignsUnlikeClocksByTheirCollectives) {
  const JobPlan plan{.stages = {{{0, 2}, {0, 1}}}, .ranks = {{0, "a"}, {1, "b"}}};
  const std::vector<RankStatus> ranks{
      {.rank = 0, .recorder = {.records = {{.collective = 5, .entered_ns = 1'000, .left_ns = 9'000}}}},
      {.rank = 1, .recorder = {.records = {{.collective = 5, .entered_ns = 7'000'000'000, .left_ns = 7'000'002'000}}}}};
  const Json trace = parse_json(chrome_trace(plan, ranks, std::nullopt), "trace");
  std::vector<std::pair<double, double>> spans;
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("ph") == "X") spans.emplace_back(event.at("ts"), event.at("dur"));
  }
  EXPECT_THAT(spans, testing::ElementsAre(std::pair(0.0, 8.0), std::pair(6.0, 2.0)));
}

}  // namespace
}  // namespace lockstep::test
