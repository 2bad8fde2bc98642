#include "engine/inference/hub/locate.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <set>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/hub/http.h"
#include "engine/inference/hub/hub_client.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/hub/retry.h"
#include "engine/os/files.h"
#include "tests/inference/checkpoint/hub_fixtures.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;
using test::OwnCache;
using test::Reply;
using test::Request;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;
using enum ModelParts;

class Locate : public test::OwnHub {
 protected:
  Locate() {
    for (int i = 0; weights.size() < 100'000; ++i) weights += std::to_string(i);
    hub.publish("c1",
                {{"config.json", "{}"}, {"tokenizer.json", "[1]"}, {"model.safetensors", weights}, {"README.md", "x"}});
  }

  static fs::path locate(ModelParts parts = Everything, const DownloadObserver& observer = {}) {
    return locate_model("owner/model", parts, observer);
  }

  static void expect_failure(ErrorKind kind, const std::string& message) {
    EXPECT_THAT([] { locate(); }, FailsWith(kind, message));
  }

  void expect_right_weights() const { EXPECT_TRUE(read_file(locate() / "model.safetensors") == weights); }

  void tamper_with_weights(const std::function<void(Reply&)>& change) {
    hub.tamper([change](const Request& request, Reply& reply) {
      if (request.path == "/content/model.safetensors") change(reply);
    });
  }

  std::string weights_etag() const { return test::MockHub::etag("model.safetensors", weights); }

  void leave_partial(const std::string& content) const {
    home.write("hub/models--owner--model/blobs/" + weights_etag() + ".incomplete", content);
  }

  std::string weights;
  fs::path cached = home.path() / "hub/models--owner--model";
};

TEST_F(Locate, TakesAFolderAsItIs) {
  EXPECT_EQ(locate_model(test::fixture("gpt2"), Everything), test::fixture("gpt2"));
  set("HOME", test::fixture(""));
  EXPECT_TRUE(fs::equivalent(locate_model("~/llama", Everything), test::fixture("llama")));
}

TEST_F(Locate, NeverAsksTheHubAboutAPath) {
  const auto expect_refusal = [](const std::string& name, const std::string& message) {
    EXPECT_THAT([&] { locate_model(name, Config); }, FailsWith(ErrorKind::BadInput, message));
  };
  expect_refusal("./absent", (fs::current_path() / "absent").string() + ": No such file");
  for (const char* name : {"/absent/model", "../absent", "~/absent", "a/b/c", "absent/", "a b"}) {
    expect_refusal(name, "Cannot open the model folder /");
  }
  expect_refusal(test::fixture("gpt2/config.json"), "it is a file");
  expect_refusal("", "No model is named");
  EXPECT_THAT(hub.front().take_requests(), IsEmpty());
}

TEST_F(Locate, FillsTheStandardCacheWithThePartsAskedFor) {
  const fs::path snapshot = locate(Config);
  EXPECT_EQ(snapshot, cached / "snapshots/c1");
  EXPECT_EQ(read_file(cached / "refs/main"), "c1");
  // What `git hash-object` gives for "{}".
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"), "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
  EXPECT_FALSE(fs::exists(snapshot / "tokenizer.json"));

  EXPECT_EQ(read_file(locate(Text) / "tokenizer.json"), "[1]");
  EXPECT_TRUE(fs::exists(cached / ".no_exist/c1/chat_template.jinja"));
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));

  expect_right_weights();
  EXPECT_FALSE(fs::exists(snapshot / "README.md"));
}

TEST_F(Locate, ReportsProgressOverAllFiles) {
  std::vector<DownloadProgress> reports;
  locate(Everything, [&](const DownloadProgress& progress) { return reports.emplace_back(progress).total_bytes > 0; });
  ASSERT_FALSE(reports.empty());
  EXPECT_THAT(reports, Each(Field(&DownloadProgress::total_bytes, weights.size() + 5)));
  EXPECT_TRUE(std::ranges::is_sorted(reports, {}, &DownloadProgress::done_bytes));
  EXPECT_EQ(reports.back().done_bytes, reports.back().total_bytes);
  EXPECT_EQ(reports.back().file, "model.safetensors");
}

TEST_F(Locate, ACachedModelCostsOneLookUp) {
  locate();
  hub.front().take_requests();
  locate(Everything, [](const DownloadProgress&) { return false; });
  EXPECT_THAT(hub.front().take_requests(), ElementsAre(Field(&Request::path, "/owner/model/resolve/main/config.json"),
                                                       Field(&Request::method, "HEAD")));
}

TEST_F(Locate, FetchesTheShardsThatTheIndexNames) {
  const auto publish = [&](const char* commit, const std::string& second_shard) {
    hub.publish(commit, {{"config.json", "{}"},
                         {"model.safetensors.index.json",
                          R"({"weight_map": {"a": "1.safetensors", "b": ")" + second_shard + "\"}}"},
                         {"1.safetensors", "one"},
                         {"2.safetensors", "two"}});
  };
  publish("c1", "../../escape");
  expect_failure(ErrorKind::BadInput, "not a file name in its folder");
  publish("c2", "3.safetensors");
  expect_failure(ErrorKind::BadInput, "lacks 3.safetensors");
  publish("c3", "2.safetensors");
  EXPECT_EQ(read_file(locate() / "1.safetensors") + read_file(locate() / "2.safetensors"), "onetwo");

  fs::remove(cached / "blobs" / test::MockHub::etag("2.safetensors", "two"));
  set("HF_HUB_OFFLINE", "1");
  expect_failure(ErrorKind::Environment, "is not complete");
  set("HF_HUB_OFFLINE", "0");
  EXPECT_EQ(read_file(locate() / "2.safetensors"), "two");
}

TEST_F(Locate, ReadsHeadersWithoutFetchingWeights) {
  weights = read_file(test::fixture("gpt2/model.safetensors"));
  hub.publish("c1", {{"config.json", "{}"}, {"model.safetensors", weights}});
  const fs::path snapshot = locate(Config);
  const RemoteFiles remote = find_remote_weights("owner/model", snapshot);
  const Checkpoint local(test::fixture("gpt2"));
  EXPECT_EQ(Checkpoint(snapshot, remote).tensors().size(), local.tensors().size());
  const int64_t data_start = std::ranges::min(local.tensors(), {}, &StoredTensor::offset).offset;
  EXPECT_THAT(hub.store().take_requests(),
              ElementsAre(Field(&Request::range, "bytes=0-7"),
                          Field(&Request::range, fmt::format("bytes=8-{}", data_start - 1))));
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));

  const auto open = [&] { Checkpoint{snapshot, remote}; };
  tamper_with_weights([this](Reply& reply) { reply = {.body = weights}; });
  EXPECT_THAT(open, FailsWith(ErrorKind::Environment, "sent other bytes of model.safetensors"));
  tamper_with_weights([](Reply& reply) { reply.body.pop_back(); });
  EXPECT_THAT(open, FailsWith(ErrorKind::Environment, "sent only a part of model.safetensors"));

  hub.tamper({});
  EXPECT_THAT(find_remote_weights("owner/model", locate()), IsEmpty());
}

TEST_F(Locate, FetchesOlderFilesOnlyWhereThereAreNoNewerOnes) {
  std::map<std::string, std::string> files = {{"config.json", "{}"}, {"added_tokens.json", "{ }"}};
  const auto fetched_with = [&](const char* commit, const std::map<std::string, std::string>& more) {
    files.insert(more.begin(), more.end());
    hub.publish(commit, files);
    set("HF_HUB_OFFLINE", "0");
    const fs::path snapshot = locate();
    set("HF_HUB_OFFLINE", "1");
    EXPECT_EQ(locate(Text), snapshot);
    EXPECT_EQ(locate(Everything), snapshot);
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(snapshot)) names.insert(entry.path().filename());
    EXPECT_EQ(names.erase("config.json") + names.erase("added_tokens.json"), 2);
    return names;
  };
  EXPECT_THAT(fetched_with("c1", {{"pytorch_model.bin.index.json", R"({"weight_map": {"a": "1.bin"}})"},
                                  {"1.bin", "1"},
                                  {"vocab.json", "2"},
                                  {"merges.txt", "3"}}),
              ElementsAre("1.bin", "merges.txt", "pytorch_model.bin.index.json", "vocab.json"));
  EXPECT_THAT(fetched_with("c2", {{"pytorch_model.bin", "4"}, {"tokenizer.model", "5"}}),
              ElementsAre("pytorch_model.bin", "tokenizer.model"));
  EXPECT_THAT(fetched_with("c3", {{"model.safetensors", "6"}, {"tokenizer.json", "7"}}),
              ElementsAre("model.safetensors", "tokenizer.json"));
}

TEST_F(Locate, NamesAnAdapterInPlaceOfAModel) {
  const test::TempFolder folder;
  folder.write("adapter_config.json", "{}");
  EXPECT_THAT([&] { locate_model(folder.path(), Config); }, FailsWith(ErrorKind::BadInput, "PEFT adapter"));
}

TEST_F(Locate, NamesWhyAModelCannotBeHad) {
  EXPECT_THAT([] { locate_model("owner/typo", Config); }, FailsWith(ErrorKind::BadInput, "owner/typo was not found"));
  hub.publish("c1", {{"config.json", "{}"}, {"tf_model.h5", "x"}});
  expect_failure(ErrorKind::BadInput, "has no weights");
  hub.publish("c1", {{"adapter_config.json", "{}"}});
  expect_failure(ErrorKind::BadInput, "holds a PEFT adapter");
  hub.publish("c1", {});
  expect_failure(ErrorKind::BadInput, "has no config.json");

  const std::vector<std::tuple<Reply, ErrorKind, std::string>> cases = {
      {{403}, ErrorKind::BadInput, "was not found"},
      {{404}, ErrorKind::BadInput, "was not found"},
      {{401, {{"X-Error-Code", "GatedRepo"}}}, ErrorKind::BadInput, "is gated"},
      {{503, {{"Retry-After", "0"}}}, ErrorKind::Environment, "HTTP 503"},
      {{0}, ErrorKind::Environment, "cannot be downloaded"},
      {{200}, ErrorKind::Environment, "does not answer as a model hub does"},
      {{200, {{"X-Repo-Commit", "../.."}, {"ETag", "a"}}}, ErrorKind::Environment, "no valid commit"},
      {{200, {{"X-Repo-Commit", "c1"}, {"ETag", "../a"}}}, ErrorKind::Environment, "no valid commit"},
      {{302, {{"Location", "/again"}}}, ErrorKind::Environment, "more than 10 times"},
      {{302, {{"Location", "file://" + test::fixture("gpt2/config.json").string()}}},
       ErrorKind::Environment,
       "not an http or https"},
  };
  for (const auto& [fixed, kind, message] : cases) {
    hub.tamper([answer = fixed](const Request&, Reply& reply) { reply = answer; });
    expect_failure(kind, message);
  }
}

TEST_F(Locate, ShowsTheTokenToTheHubAlone) {
  home.write("token", "from-file\n");
  locate();
  EXPECT_THAT(hub.front().take_requests(), Each(Field(&Request::authorization, "Bearer from-file")));
  EXPECT_THAT(hub.store().take_requests(), ElementsAre(Field(&Request::authorization, "")));
  set("HF_TOKEN", "from-variable");
  locate();
  EXPECT_THAT(hub.front().take_requests(), Each(Field(&Request::authorization, "Bearer from-variable")));
}

TEST_F(Locate, NamesATokenThatTheHubRejects) {
  for (const char* message : {"Invalid credentials in Authorization header", "OAuth token has expired"}) {
    hub.tamper([message](const Request&, Reply& reply) { reply = {401, {{"X-Error-Message", message}}}; });
    set("HF_TOKEN", "");
    expect_failure(ErrorKind::BadInput, "rejects the token in " + home.write("token", "hf_old").string() + ", which");
    set("HF_TOKEN", "hf_wrong");
    expect_failure(ErrorKind::BadInput, "rejects the token in HF_TOKEN");
  }
  hub.tamper([](const Request&, Reply& reply) { reply = {404, {{"X-Error-Code", "RepoNotFound"}}}; });
  expect_failure(ErrorKind::BadInput, "has no such model. If it is private, check that the token in HF_TOKEN");
}

TEST_F(Locate, RepeatsEveryKindOfRequestFiveTimesForABusyHub) {
  weights = read_file(test::fixture("gpt2/model.safetensors"));
  hub.publish("c1", {{"config.json", "{}"}, {"model.safetensors", weights}});
  hub.tamper([count = 0](const Request&, Reply& reply) mutable {
    constexpr std::array kStatuses{429, 408, 500, 502, 503};
    if (const int turn = count++ % 6; turn < 5) reply = {kStatuses.at(turn), {{"Retry-After", "0"}}};
  });
  EXPECT_THAT(HubClient(HubSettings::from_environment(), "owner/model").list_files("main").files, SizeIs(2));
  const fs::path snapshot = locate(Config);
  EXPECT_FALSE(Checkpoint(snapshot, find_remote_weights("owner/model", snapshot)).tensors().empty());
  expect_right_weights();
}

TEST_F(Locate, GivesUpOnABusyHubAndSaysWhenToComeBack) {
  hub.tamper([](const Request&, Reply& reply) { reply = {503, {{"Retry-After", "0"}}}; });
  expect_failure(ErrorKind::Environment, "HTTP 503 for config.json of owner/model. Try again later.");
  EXPECT_THAT(hub.front().take_requests(), SizeIs(6));
  hub.tamper([](const Request&, Reply& reply) { reply = {429, {{"RateLimit", R"("resolvers";r=0;t=3599)"}}}; });
  expect_failure(ErrorKind::Environment, "Try again in 3600 s. With HF_TOKEN set");
  EXPECT_THAT(hub.front().take_requests(), SizeIs(1));
}

TEST_F(Locate, AWaitForTheHubCanBeCancelledAndIsSparedByACacheOrAToken) {
  const auto limit_rate = [](const Request&, Reply& reply) { reply = {429, {{"Retry-After", "500"}}}; };
  hub.tamper(limit_rate);
  EXPECT_THAT([] { locate(Everything, [](const DownloadProgress&) { return false; }); },
              FailsWith(ErrorKind::Environment, "was cancelled"));
  EXPECT_THROW(locate_model("owner/model", Everything, {}, {.token_on_request = true}), TokenNeeded);
  EXPECT_THAT(hub.front().take_requests(), SizeIs(2));

  hub.tamper({});
  locate();
  hub.front().take_requests();
  hub.tamper(limit_rate);
  expect_right_weights();
  EXPECT_THAT(hub.front().take_requests(), SizeIs(1));
}

TEST(HubRetry, WaitsAsTheHeadersSayOrElseBacksOff) {
  const auto now = std::chrono::system_clock::from_time_t(1'445'412'480);  // 07:28:00 on 21 October 2015
  const auto wait = [&](const IncomingResponse& response, int retries = 0) {
    return wait_before_retry(response, retries, now).value_or(std::chrono::seconds(-1)).count();
  };
  EXPECT_EQ(wait({429, {{"ratelimit", R"("api";r=0;t=55)"}, {"retry-after", "7"}}}), 56);
  EXPECT_EQ(wait({429, {{"ratelimit", R"("api"; r=9; t=200, "resolvers"; r=0; t=20)"}}}), 21);
  EXPECT_EQ(wait({429, {{"ratelimit", R"("api";r=9;t=55)"}, {"retry-after", "7"}}}), 7);
  EXPECT_EQ(wait({503, {{"retry-after", "Wed, 21 Oct 2015 07:29:30 GMT"}}}), 90);
  EXPECT_EQ(wait({503, {{"retry-after", "Wed, 21 Oct 2015 07:00:00 GMT"}}}), 0);
  EXPECT_EQ(wait({503, {{"retry-after", "soon"}}}), 1);
  EXPECT_EQ(wait({503, {{"retry-after", "601"}}}), -1);
  EXPECT_EQ(wait({404, {{"retry-after", "1"}}}), -1);
  std::vector<int64_t> backoff(6);
  for (int retries = 0; retries < 6; ++retries) backoff[retries] = wait({500}, retries);
  EXPECT_THAT(backoff, ElementsAre(1, 2, 4, 8, 8, -1));
}

TEST_F(Locate, ResumesAfterBrokenConnections) {
  leave_partial(weights.substr(0, 10));
  tamper_with_weights([](Reply& reply) { reply.hang_up_after = 40'000; });
  expect_right_weights();
  EXPECT_THAT(hub.store().take_requests(),
              ElementsAre(Field(&Request::range, "bytes=10-"), Field(&Request::range, "bytes=40010-"),
                          Field(&Request::range, "bytes=80010-")));
}

TEST_F(Locate, StartsAgainWhenTheServerCannotResume) {
  leave_partial(weights.substr(0, 10));
  tamper_with_weights([this](Reply& reply) { reply = {.body = weights}; });
  expect_right_weights();
  EXPECT_THAT(hub.store().take_requests(), SizeIs(1));
}

TEST_F(Locate, DiscardsADamagedPartialFile) {
  leave_partial("damaged");
  expect_right_weights();
}

TEST_F(Locate, NeverKeepsWrongBytes) {
  tamper_with_weights([](Reply& reply) { reply.body[500] ^= 1; });
  expect_failure(ErrorKind::Environment, "model.safetensors arrived damaged");
  tamper_with_weights([](Reply& reply) { reply.body += "more"; });
  expect_failure(ErrorKind::Environment, "other bytes of model.safetensors");
  tamper_with_weights([](Reply& reply) { reply = {500, {{"Retry-After", "0"}}, "An error page"}; });
  expect_failure(ErrorKind::Environment, "HTTP 500");
  EXPECT_FALSE(fs::exists(cached / "blobs" / weights_etag()));
  hub.tamper({});
  expect_right_weights();
}

TEST_F(Locate, RefusesWhatTheDiskCannotHold) {
  hub.tamper([](const Request&, Reply& reply) {
    if (reply.status == 302) reply.headers["X-Linked-Size"] = "1000000000000000";
  });
  expect_failure(ErrorKind::Environment, "Set HF_HOME to a folder on a larger disk");
}

TEST_F(Locate, RefusesAnOversizedFileBeforeItArrives) {
  for (const char* file : {"config.json", "tokenizer.json"}) {
    hub.tamper([file](const Request& request, Reply& reply) {
      if (request.path.ends_with(file)) reply.headers["X-Linked-Size"] = "200000000";
    });
    expect_failure(ErrorKind::BadInput, std::string(file) + " has 190.7 MiB, and the limit is");
  }
  hub.tamper({});
  tamper_with_weights([](Reply& reply) { reply = {500, {}, std::string(5 << 20, 'x')}; });
  expect_failure(ErrorKind::Environment, "HTTP 500, with more than 4.0 MiB");
}

TEST_F(Locate, RefusesEndlessHeaders) {
  hub.tamper([](const Request& /*request*/, Reply& reply) {
    for (int line = 0; line < 300; ++line) reply.headers["X-" + std::to_string(line)] = std::string(1000, 'x');
  });
  expect_failure(ErrorKind::Environment, "more than 256.0 KiB of headers");
}

TEST_F(Locate, ADiskThatFillsUpKeepsWhatHasArrived) {
  locate(Text);
  const auto locate_on_a_small_disk = [] {
    const test::ScopedFileLimit limit(30'000);
    locate();
  };
  EXPECT_THAT(locate_on_a_small_disk,
              FailsWith(ErrorKind::Environment, ".incomplete: File too large. Make room and the download resumes"));

  expect_right_weights();
  EXPECT_THAT(hub.store().take_requests(),
              ElementsAre(Field(&Request::range, ""), Field(&Request::range, "bytes=30000-")));
}

/// Makes a folder read-only for a while. Root would not notice, so it becomes another user.
class ReadOnly {
 public:
  explicit ReadOnly(fs::path folder) : folder_(std::move(folder)) {
    set_all(fs::perms(0555));
    EXPECT_TRUE(user_ != 0 || ::seteuid(kNobody) == 0);
  }

  ~ReadOnly() {
    EXPECT_EQ(::seteuid(user_), 0);
    set_all(fs::perms(0755));
  }

 private:
  static constexpr uid_t kNobody = 65534;

  void set_all(fs::perms permissions) const {
    fs::permissions(folder_, permissions);
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) fs::permissions(entry, permissions);
  }

  fs::path folder_;
  uid_t user_ = ::geteuid();
};

TEST_F(Locate, AReadOnlyCacheGivesWhatItHasAndSaysWhatToDoForTheRest) {
  const auto expect_remedy = [&] {
    const ReadOnly read_only(home.path());
    expect_failure(ErrorKind::Environment, "Permission denied. Set HF_HOME to a folder that you can write.");
  };
  expect_remedy();
  locate(Text);
  expect_remedy();

  locate();
  hub.publish("c2", {{"config.json", "{ }"}, {"model.safetensors", "newer"}});
  const ReadOnly read_only(home.path());
  expect_right_weights();
}

TEST_F(Locate, AnInterruptedDownloadFreesItsLockAndResumes) {
  std::atomic<pid_t> child = 0;
  hub.tamper([&child](const Request& request, Reply& reply) {
    reply.hang_up_after = 40'000;
    if (request.range.empty()) return;
    while (child == 0) std::this_thread::yield();
    ::kill(child, SIGINT);
    reply = {0};
  });
  const pid_t forked = ::fork();
  ASSERT_GE(forked, 0);
  if (forked == 0) {
    std::signal(SIGINT, SIG_DFL);
    EXPECT_NO_THROW(locate());
    std::_Exit(0);
  }
  child = forked;
  int status = 0;
  EXPECT_EQ(::waitpid(forked, &status, 0), forked);
  hub.tamper({});
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
  EXPECT_FALSE(fs::exists(cached / "snapshots/c1/model.safetensors"));

  hub.store().take_requests();
  expect_right_weights();
  EXPECT_THAT(hub.store().take_requests(), ElementsAre(Field(&Request::range, "bytes=40000-")));
}

TEST_F(Locate, UsesTheCacheWithoutTheHub) {
  locate(Config);
  set("HF_HUB_OFFLINE", "yes");
  EXPECT_EQ(locate(Config), cached / "snapshots/c1");
  EXPECT_THAT([] { locate(Text); }, FailsWith(ErrorKind::Environment, "HF_HUB_OFFLINE"));
  set("HF_HUB_OFFLINE", "");
  locate();

  for (const int status : {0, 401, 503}) {
    hub.tamper([status](const Request&, Reply& reply) { reply = {status}; });
    expect_right_weights();
  }
  hub.front().take_requests();
  set("HF_HUB_OFFLINE", "1");
  expect_right_weights();
  EXPECT_THAT(hub.front().take_requests(), IsEmpty());
}

TEST_F(Locate, KeepsTheOldCommitForOfflineUseUntilTheNewOneIsWhole) {
  locate();
  hub.store().take_requests();
  hub.publish("c2", {{"config.json", "{ }"}, {"model.safetensors", weights}});
  EXPECT_EQ(locate(Config), cached / "snapshots/c2");
  EXPECT_EQ(read_file(cached / "refs/main"), "c1");
  expect_right_weights();
  EXPECT_EQ(read_file(cached / "refs/main"), "c2");
  EXPECT_THAT(hub.store().take_requests(), IsEmpty());
}

// A lock belongs to its descriptor, so threads exclude each other just as processes do.
TEST_F(Locate, ManyCallersShareOneDownload) {
  std::vector<std::future<void>> callers(6);
  for (auto& caller : callers) caller = std::async(std::launch::async, [this] { expect_right_weights(); });
  for (auto& caller : callers) caller.get();
  EXPECT_THAT(hub.store().take_requests(), SizeIs(1));
}

TEST_F(Locate, ShowsAnothersDownloadAndCanGiveUpWaiting) {
  locate(Text);
  leave_partial(weights.substr(0, 777));
  UniqueFd lock(::open(home.write("hub/.locks/models--owner--model/" + weights_etag() + ".lock", "").c_str(),
                       O_RDWR | O_CLOEXEC));
  ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);
  const auto until_seen = [](const DownloadProgress& progress) { return progress.done_bytes != 777; };
  EXPECT_THAT([&] { locate(Everything, until_seen); }, FailsWith(ErrorKind::Environment, "cancelled"));
  EXPECT_THAT(hub.store().take_requests(), IsEmpty());
  lock.reset();
  expect_right_weights();
}

TEST_F(OwnCache, FollowsTheVariablesInOrder) {
  const auto cache_after = [&](const char* name, const char* value) {
    set(name, value);
    return HubSettings::from_environment().cache;
  };
  set("HF_HOME", "");
  set("XDG_CACHE_HOME", "");
  EXPECT_EQ(cache_after("HOME", "/h"), "/h/.cache/huggingface/hub");
  EXPECT_EQ(cache_after("XDG_CACHE_HOME", "/x"), "/x/huggingface/hub");
  EXPECT_EQ(cache_after("HF_HOME", "~/f"), "/h/f/hub");
  EXPECT_EQ(cache_after("HUGGINGFACE_HUB_CACHE", "/old"), "/old");
  EXPECT_EQ(cache_after("HF_HUB_CACHE", "/new"), "/new");
}

TEST_F(OwnCache, DownloadsAConfigFromTheRealHub) {
  set("HF_HUB_ETAG_TIMEOUT", "5");
  fs::path snapshot;
  try {
    snapshot = locate_model("openai-community/gpt2", Config);
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    const auto says = [&](const char* text) { return cause.find(text) != std::string_view::npos; };
    if (says("The request to") || says("answered HTTP") || says("HF_HUB_OFFLINE")) GTEST_SKIP() << cause;
    throw;
  }
  EXPECT_THAT(read_file(snapshot / "config.json"), testing::HasSubstr("\"n_embd\": 768"));
}

TEST(Url, APartIsEscapedToItsLengthAndNoFurther) {
  const std::string_view text = "a b?c";
  EXPECT_EQ(escape_url_part(text.substr(0, 4)), "a%20b%3F");
  EXPECT_EQ(escape_url_part(text.substr(0, 0)), "");
}

}  // namespace
}  // namespace lockstep
