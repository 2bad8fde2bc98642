#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/job/events.h"
#include "engine/serving/health.h"
#include "engine/serving/request_log.h"

namespace lockstep {

/// What /metrics reports. Its owner guards it.
class Metrics {
 public:
  void note_plan(const JobPlan& plan) { plan_ = plan; }
  void note_ranks(const Telemetry& telemetry) { ranks_ = telemetry.ranks; }
  void count(const SequenceFinished& sequence);
  void count(const RequestRecord& record);
  void count_response(int status) { ++responses_[std::to_string(status)]; }

  /// In Prometheus's text format.
  std::string render(const Health& health, int open_sequences, int max_sequences) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0};

    void add(double seconds);
    std::string render(std::string_view name, std::string_view help) const;

    std::array<int64_t, kBounds.size()> within{};
    int64_t count = 0;
    double sum = 0;
  };

  std::string render_ranks() const;

  JobPlan plan_;
  std::vector<RankStatus> ranks_;
  std::map<std::string, int64_t> responses_;
  std::map<std::string, int64_t> sequences_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t generated_tokens_ = 0;
  Histogram first_token_;
  Histogram between_tokens_;
  Histogram calls_;
  std::map<std::string, int64_t> prompt_tokens_by_key_;
  std::map<std::string, int64_t> generated_tokens_by_key_;
};

}  // namespace lockstep
