#pragma once

#include <map>
#include <string>

#include <gtest/gtest.h>

#include "tests/inference/checkpoint/mock_hub.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep::test {

/// Gives a test a cache of its own, and restores every variable that it sets.
class OwnCache : public testing::Test {
 protected:
  OwnCache() {
    set("HF_HOME", home.path());
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH"}) set(name, "");
  }

  void set(const char* name, const std::string& value) {
    variables_.erase(name);
    variables_.try_emplace(name, name, value);
  }

  TempFolder home;

 private:
  std::map<std::string, ScopedVariable> variables_;
};

/// Also a hub of its own, which it reaches without a token.
class OwnHub : public OwnCache {
 protected:
  OwnHub() {
    for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})
      set(name, "");
    set("HF_HUB_ETAG_TIMEOUT", "120");
    set("no_proxy", "127.0.0.1");
    set("HF_ENDPOINT", hub.front().address() + "/");
  }

  MockHub hub;
};

}  // namespace lockstep::test
