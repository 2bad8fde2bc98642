#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/inference/runtime/speculation/lookup_drafter.h"
#include "engine/inference/runtime/speculation/speculator.h"
#include "engine/os/files.h"
#include "tests/inference/runtime/oracle.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::run_job;
using Tokens = std::vector<TokenId>;

constexpr RowCosts kGpuCosts{.row = 0.02, .most_rows = 16, .max_sequences = 64, .uses_buckets = true};
constexpr RowCosts kCpuCosts{.row = 0.25, .most_rows = 16, .max_sequences = 64};

struct Work {
  int steps = 0;
  int draft_rows = 0;
};

/// What lookup takes to make the rest of `text`, for a model that would write just that.
Work speculate(const Tokens& text, size_t prompt, const RowCosts& costs) {
  Speculator speculator(std::make_unique<LookupDrafter>(), costs);
  Work work;
  for (size_t length = prompt; length < text.size(); ++length, ++work.steps) {
    const DraftQuery query{0, std::span(text).first(length), static_cast<int>(text.size() - length - 1)};
    const Tokens draft = speculator.choose({&query, 1}).at(0);
    work.draft_rows += static_cast<int>(draft.size());
    length += std::ranges::mismatch(draft, std::span(text).subspan(length)).in1 - draft.begin();
  }
  return work;
}

Tokens random_text(size_t length, unsigned vocabulary) {
  std::mt19937 random(1);
  Tokens text(length);
  for (TokenId& token : text) token = static_cast<TokenId>(random() % vocabulary);
  return text;
}

TEST(Lookup, CopiesFromFarBackAndFindsItsPlaceAgainAfterAnEdit) {
  Tokens text = random_text(5000, 1000);
  for (size_t i = 0; i < 400; ++i) text.push_back(i % 50 == 49 ? 1000 : text[100 + i]);
  EXPECT_LT(speculate(text, 5000, kGpuCosts).steps, 80);
  EXPECT_LT(speculate(text, 5000, kCpuCosts).steps, 120);
}

TEST(Lookup, FollowsALoopThatIsShorterThanItsDraft) {
  Tokens text(320);
  for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<TokenId>(i % 3);
  EXPECT_LT(speculate(text, 1, kGpuCosts).steps, 30);
}

TEST(Lookup, StopsDraftingWhereGuessesMissAndStartsAgainWhereTheyHit) {
  // Every few tokens the text ends as it has before, and each time it goes on in a new way.
  for (const size_t period : {2, 3, 5, 9}) {
    Tokens text(1000);
    for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<TokenId>(i % period == 0 ? 100 + i : i % period);
    for (const RowCosts& costs : {kGpuCosts, kCpuCosts}) {
      const Work work = speculate(text, 20, costs);
      EXPECT_LT(work.steps * (1 + costs.row) + work.draft_rows * costs.row, 1.01 * 980 * (1 + costs.row)) << period;
    }
  }
  Tokens text = random_text(1000, 50);
  const Work missing = speculate(text, 500, kCpuCosts);
  EXPECT_LT(missing.draft_rows, 10);
  for (size_t i = 0; i < 200; ++i) text.push_back(text[i]);
  EXPECT_LT(speculate(text, 500, kCpuCosts).steps - missing.steps, 50);
}

/// Proposes for sequence s as many tokens as it may, each s percent less likely than the one before.
class SteadyDrafter final : public Drafter {
 public:
  std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries, StepOutlook /*outlook*/) override {
    std::vector<std::vector<DraftToken>> drafts;
    for (const DraftQuery& query : queries) {
      std::vector<DraftToken>& draft = drafts.emplace_back();
      for (double chance = 1; std::ssize(draft) < query.most;) {
        chance *= 1 - static_cast<double>(query.sequence) / 100;
        draft.push_back({static_cast<TokenId>(draft.size()), chance});
      }
    }
    return drafts;
  }
  void forget(SequenceId /*sequence*/) override {}
};

TEST(Speculator, GivesSpareRowsToTheLikeliestTokensWhileTheyPay) {
  const Tokens text(1000);
  const auto drafted = [&](const RowCosts& costs, const std::vector<SequenceId>& sequences) {
    std::vector<DraftQuery> queries;
    for (const SequenceId sequence : sequences) queries.push_back({sequence, text, 100});
    std::vector<size_t> lengths;
    for (const Tokens& draft : Speculator(std::make_unique<SteadyDrafter>(), costs).choose(queries)) {
      for (size_t i = 0; i < draft.size(); ++i) EXPECT_EQ(draft[i], i);
      lengths.push_back(draft.size());
    }
    return lengths;
  };
  const auto total = [&](const RowCosts& costs, size_t sequences, SequenceId each) {
    const std::vector<size_t> lengths = drafted(costs, std::vector(sequences, each));
    return std::accumulate(lengths.begin(), lengths.end(), size_t{0});
  };
  EXPECT_THAT(drafted(kGpuCosts, {0}), testing::ElementsAre(15));
  EXPECT_THAT(drafted(kGpuCosts, {50, 10}), testing::ElementsAre(1, 13)) << "0.9^13 > 0.5^2";
  EXPECT_EQ(total(kGpuCosts, 16, 0), 0);
  EXPECT_EQ(total(kGpuCosts, 29, 0), 3) << "the bucket has them anyway";
  EXPECT_EQ(total(kGpuCosts, 64, 0), 0);
  EXPECT_EQ(total(kCpuCosts, 1, 50), 1);
  EXPECT_EQ(total(kCpuCosts, 8, 50), 0) << "a row is better spent on a token that is certain";
  RowCosts long_context = kGpuCosts;
  long_context.position = 0.001;
  EXPECT_EQ(total(long_context, 1, 60), 0);
}

test::Outcome run_with_oracle(test::ThreadJob job, const std::vector<LeaderCommand>& requests,
                              const test::Outcome& plain, TokenId wrong = 3) {
  job.plan.engine.draft = DraftKind::Lookup;
  job.make_drafter = [&] { return std::make_unique<test::Oracle>(plain, wrong); };
  test::Outcome outcome = run_job(job, requests);
  EXPECT_EQ(outcome.sequences.size(), plain.sequences.size());
  int drafted = 0;
  int accepted = 0;
  for (size_t i = 0; i < outcome.sequences.size(); ++i) {
    SCOPED_TRACE(fmt::format("request {}", outcome.sequences[i].request));
    test::expect_same(outcome.sequences[i], plain.sequences.at(i));
    drafted += outcome.sequences[i].drafted_tokens;
    accepted += outcome.sequences[i].accepted_tokens;
  }
  EXPECT_GT(accepted, 10);
  EXPECT_GT(drafted, accepted + 10);
  return outcome;
}

// The masks of the last format take far longer than a step, so its sequences sit steps out and lose their drafts.
TEST(Speculation, AGrammarGivesTheSameAnswerWithDraftsAndInCompany) {
  const std::vector<OutputFormat> formats{
      {},
      {OutputFormat::Kind::JsonSchema,
       R"({"items": {"properties": {"a": {"maxLength": 5}}, "required": ["a"]}, "minItems": 9})"},
      {OutputFormat::Kind::Regex, "([a-z]+ ){40}"},
      {OutputFormat::Kind::Regex, "(([a-z ]*)*[a-z]*)*#{99}"}};
  std::vector<LeaderCommand> requests;
  test::Outcome alone;
  for (const OutputFormat& format : formats) {
    const RequestId id = std::ssize(requests);
    requests.emplace_back(
        Request{id,
                Tokens{static_cast<TokenId>(id)},
                {.max_new_tokens = 30, .temperature = 1, .seed = 5, .top_logprobs = 1, .format = format}});
    alone.sequences.push_back(run_job({test::fixture("gpt2")}, {requests.back()}).sequences.at(0));
  }
  run_with_oracle({test::fixture("gpt2")}, requests, alone);
  run_with_oracle({.model = test::fixture("gpt2"), .ranks = 3, .plan = {.stages = 2}}, requests, alone);
}

TEST(Speculation, NoOptionOfARequestShowsADraft) {
  const test::ThreadJob job{test::fixture("gpt2")};
  const GenerationOptions sampled{.max_new_tokens = 30, .temperature = 1, .top_p = 0.9, .seed = 5};
  const Prompt prompt = std::string("Once upon a time");
  const test::Outcome free = run_job(job, {Request{0, prompt, sampled}});
  const Tokens& tokens = free.sequences.at(0).tokens;

  std::vector<GenerationOptions> cases(9, sampled);
  cases[0] = {.max_new_tokens = 30};
  cases[1] = {.max_new_tokens = 30, .repetition_penalty = 1.5, .presence_penalty = 0.5, .frequency_penalty = 0.5};
  cases[2].sequences = 2;
  cases[3].stop = {free.pieces.at(20).text + free.pieces.at(21).text};
  cases[4].eos_tokens = {tokens.at(17)};
  cases[5].eos_tokens = {tokens.at(4), tokens.at(9)};
  cases[5].min_new_tokens = 9;
  cases[6].max_new_tokens = 2;
  cases[7].logit_bias = {{7, 4}};
  cases[7].frequency_penalty = 1;
  cases[8].top_logprobs = 3;
  std::vector<LeaderCommand> requests;
  for (const GenerationOptions& options : cases) requests.emplace_back(Request{std::ssize(requests), prompt, options});
  const test::Outcome plain = run_job(job, requests);
  ASSERT_EQ(plain.sequences.at(4).reason, FinishReason::Stop);

  const auto stream_of = [](const test::Outcome& outcome) {
    std::map<std::pair<RequestId, int>, std::string> stream;
    for (const TokenGenerated& piece : outcome.pieces) {
      std::string& told = stream[{piece.request, piece.sequence}] += piece.text + "|";
      for (const ScoredToken& likely : piece.scores.value_or(TokenScores{}).top_k) {
        told += fmt::format("{}:{} ", likely.token, likely.logprob);
      }
    }
    return stream;
  };
  for (size_t id = 0; id < requests.size(); ++id) {
    // One at a time, so that the oracle knows which of the answers to this prompt it is asked about.
    const std::vector<LeaderCommand> some{requests[id], Request{20, Tokens{9}, sampled}};
    const test::Outcome expected = run_job(job, some);
    EXPECT_EQ(stream_of(run_with_oracle(job, some, expected)), stream_of(expected)) << id;
  }
  EXPECT_EQ(
      stream_of(run_with_oracle({.model = job.model, .ranks = 2, .planned_device = DeviceKind::Cuda}, requests, plain)),
      stream_of(plain));
}

TEST(Speculation, NeitherPreemptionNorStagesNorAReusedPrefixShowADraft) {
  const test::ThreadJob roomy{test::fixture("mistral")};
  std::vector<LeaderCommand> requests;
  for (TokenId id = 0; id < 6; ++id) {
    const GenerationOptions options{.max_new_tokens = 60, .temperature = id % 2, .seed = id, .ignore_eos = true};
    requests.emplace_back(Request{id, Tokens(5 + id, id), options});
  }
  // Later requests read the pages that were filled under speculation.
  const test::Outcome earlier = run_job(roomy, requests);
  for (const SequenceFinished& first : {earlier.sequences.at(5), earlier.sequences.at(4)}) {
    Tokens prompt = first.prompt_tokens;
    prompt.insert(prompt.end(), first.tokens.begin(), first.tokens.begin() + 45);
    requests.emplace_back(Request{std::ssize(requests), prompt, {.max_new_tokens = 20, .ignore_eos = true}});
  }
  const test::Outcome plain = run_job(roomy, requests);
  for (const int stages : {1, 3}) {
    const test::Outcome outcome = run_with_oracle({.model = roomy.model,
                                                   .ranks = stages,
                                                   .plan = {.stages = stages, .context = 128, .kv_tokens = 224},
                                                   .planned_device = DeviceKind::Cuda},
                                                  requests, plain);
    EXPECT_GT(outcome.preemptions, 0);
    EXPECT_THAT(outcome.sequences,
                testing::Contains(testing::Field(&SequenceFinished::cached_tokens, testing::Ge(16))));
  }
}

void poison_embedding(const test::TempFolder& model, TokenId token) {
  std::string file = read_file(model.path() / "model.safetensors");
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const auto table = nlohmann::json::parse(file.substr(8, header_bytes))["model.embed_tokens.weight"];
  const auto [begin, end] = table["data_offsets"].get<std::array<size_t, 2>>();
  const size_t row_bytes = (end - begin) / table["shape"][0].get<size_t>();
  file.replace(8 + header_bytes + begin + token * row_bytes, row_bytes, row_bytes, '\xFF');
  model.write("model.safetensors", file);
}

TEST(Speculation, NaNInARejectedRowDoesNoHarmAndInAnAcceptedOneFailsTheRequest) {
  const test::TempFolder model;
  std::filesystem::copy(test::fixture("mistral"), model.path());
  const std::vector<LeaderCommand> requests{
      Request{0, Tokens{5, 17}, {.max_new_tokens = 50, .temperature = 1, .seed = 2, .ignore_eos = true}}};
  const test::Outcome plain = run_job({model.path()}, requests);
  const Tokens& tokens = plain.sequences.at(0).tokens;
  TokenId unused = 20;
  while (std::ranges::count(tokens, unused) > 0) ++unused;
  poison_embedding(model, unused);
  EXPECT_THAT(run_with_oracle({.model = model.path(), .ranks = 2}, requests, plain, unused).failures,
              testing::IsEmpty());

  poison_embedding(model, tokens.at(30));
  const test::Outcome failed = run_job({model.path()}, requests);
  const test::Outcome drafted = run_job({.model = model.path(),
                                         .plan = {.engine = {.draft = DraftKind::Lookup}},
                                         .make_drafter = [&] { return std::make_unique<test::Oracle>(plain, unused); }},
                                        requests);
  ASSERT_EQ(drafted.failures.size(), 1);
  EXPECT_LT(drafted.failures[0].nonfinite_step, failed.failures.at(0).nonfinite_step);
  EXPECT_EQ(drafted.pieces.size(), failed.pieces.size());
}

TEST(Speculation, LookupHitsWhereAModelRepeatsItselfUpToTheEndOfTheContext) {
  const Request request{0, Tokens{5, 17, 9}, {.max_new_tokens = 500, .ignore_eos = true, .logit_bias = {{7, 50}}}};
  test::ThreadJob job{.model = test::fixture("llama"), .plan = {.context = 96, .kv_tokens = 96}};
  const SequenceFinished plain = run_job(job, {request}).sequences.at(0);
  EXPECT_EQ(plain.drafted_tokens, 0);
  job.plan.engine.draft = DraftKind::Lookup;
  const SequenceFinished drafted = run_job(job, {request}).sequences.at(0);
  test::expect_same(drafted, plain);
  EXPECT_GT(drafted.accepted_tokens, 60);
  EXPECT_EQ(drafted.accepted_tokens, drafted.drafted_tokens);
}

}  // namespace
}  // namespace lockstep
