#include "engine/base/secrets.h"

#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(Secrets, AreKnownByTheirForm) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"via https://ann:pw@proxy:3128/a@b now", "via https://[secret]@proxy:3128/a@b now"},
      {"redis://:p@ss@db and s3://ann:a/b@store", "redis://[secret]@db and s3://[secret]@store"},
      {"git+ssh://abc123@host/repo", "git+ssh://[secret]@host/repo"},
      {"GET https://store/f?a=1&X-Amz-Signature=ab12 failed",
       "GET https://store/f?a=1&X-Amz-Signature=[secret] failed"},
      {"DB_PASS=x1 api_key = y password: z", "DB_PASS=[secret] api_key = [secret] password: [secret]"},
      {R"({"token": "two words", "n": 1})", R"({"token": "[secret]", "n": 1})"},
      {"run --api-key abc --verbose", "run --api-key [secret] --verbose"},
      {"Authorization: Basic YW5u\nsent Bearer abc.def", "Authorization: [secret]\nsent Bearer [secret]"},
      {"(hf_" + std::string(34, 'a') + ")", "([secret])"}};
  for (const auto& [text, shown] : cases) {
    EXPECT_EQ(Secrets().redact(text), shown);
    EXPECT_EQ(Secrets().redact(shown), shown);
  }
}

TEST(Secrets, LeaveOrdinaryTextAlone) {
  const std::vector<Setting> plain{{"TOKENIZERS_PARALLELISM", "false"},
                                   {"MAX_TOKENS", "4096"},
                                   {"TOKENIZER_PATH", "/proc/self"},
                                   {"KEYMAP", "us"},
                                   {"HOME", "/home/ann"},
                                   {"URL", "https://example.org/a@b"}};
  for (const char* text :
       {"Rank 1 (node-b, GPU 0) failed: kv_tokens=4096 is false for us in /proc/self, /home/ann.", "key::Map::find()",
        "An unknown token: 5. The host key is new.", "https://example.org/a@b http://[::1]:80/@ http://a:80/@",
        "ann@node-a:0,2", "password=", "token", ""}) {
    EXPECT_EQ(Secrets(plain).redact(text), text);
  }
}

TEST(Secrets, OfVariablesAreKnownWhereverTheyStand) {
  const std::vector<Setting> variables{{"my_Token", "long enough"},
                                       {"OTHER_KEY", "enough for two"},
                                       {"DB_PASSWORD", "fox7"},
                                       {"NCCL_STORE", "redis://ann:swordfish@db"},
                                       {"PROXY", "bob:opensesame@proxy:3128"},
                                       {"NCCL_PLUGIN", "mode=1;secret=tiger99;depth=2"}};
  EXPECT_EQ(Secrets(variables).redact("xlong enough for two: fox7, not fox77; swordfish opensesame tiger99"),
            "x[secret]: [secret], not fox77; [secret] [secret] [secret]");
}

}  // namespace
}  // namespace lockstep
