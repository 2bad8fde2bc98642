// Ranks that are gone: ended, or on a host that no longer answers.

#include <algorithm>
#include <csignal>
#include <map>

#include <fmt/format.h>

#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

ProcessExit exit_of(const RankView& rank) { return rank.status.exit.value_or(ProcessExit{}); }

std::string signal_name(int signal) {
  const std::map<int, std::string> names{{SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
                                         {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},
                                         {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"}};
  return names.contains(signal) ? names.at(signal) : fmt::format("signal {}", signal);
}

std::string describe_exit(const ProcessExit& exit) {
  if (exit.failure) return "failed";
  if (exit.signal) return "was killed by " + signal_name(*exit.signal);
  return exit.code ? fmt::format("exited with code {}", *exit.code) : "exited";
}

std::string advise_on_exit(const ProcessExit& exit, const std::string& host) {
  if (exit.failure) return "Mend what the rank reported, then launch again.";
  if (exit.signal == SIGKILL) {
    return fmt::format("If nobody killed it, {} may have run out of memory: see dmesg there. Then launch again.", host);
  }
  return "Read the rank's last log lines, then launch again.";
}

std::vector<int> all_but(const JobView& job, const std::vector<int>& ranks) {
  return job.where([&](const RankView& rank) { return !std::ranges::binary_search(ranks, rank.rank()); });
}

std::string describe_dependants(const Verdict& verdict) {
  if (verdict.waiting.empty()) return "";
  return fmt::format(" {} cannot go on without {}.", name_ranks(verdict.waiting),
                     verdict.ranks.size() == 1 ? "it" : "them");
}

// A transfer can fail because a peer has skipped it, and that peer's report may be the older one.
bool may_be_misled(const JobView& job, const RankView& failed) {
  if (!exit_of(failed).failure) return false;
  const std::optional<Record>& fault = failed.status.recorder.fault;
  if (!fault && failed.place.stance != Stance::Inside) return false;
  const int64_t collective = fault.value_or(failed.place.record).collective;
  return std::ranges::any_of(job.stage_of(failed.rank()), [&](const RankView& peer) {
    const bool entered = peer.place.stance != Stance::Nowhere && peer.place.stance != Stance::Before;
    const bool may_be_older =
        failed.status.unmoved_seconds < job.limits().stall || peer.observation.silence_seconds > job.limits().fresh();
    return may_be_older && !peer.exited() && peer.place.record.collective + (entered ? 1 : 0) <= collective;
  });
}

std::string list_hosts(const JobView& job, const std::vector<int>& ranks) {
  std::vector<std::string_view> hosts;
  for (const int rank : ranks) {
    if (hosts.empty() || hosts.back() != job[rank].plan.host) hosts.emplace_back(job[rank].plan.host);
  }
  return fmt::format("{}", fmt::join(hosts, ", "));
}

std::string advise_on_loss(const RankObservation& lost, const std::string& hosts) {
  if (lost.is_local) {
    return lost.link_closed ? "Something has ended 'lockstep-node agent' or its relay on this computer. Launch again."
                            : "See whether 'lockstep-node agent' or its relay is stopped on this computer. The job "
                              "goes on once they run again.";
  }
  return fmt::format("Check that {} can be reached over SSH. {}", hosts,
                     lost.link_closed ? "Then launch again." : "The job goes on if the connection comes back in time.");
}

}  // namespace

std::string describe_quit(const AgentQuit& quit, const std::string& hosts) {
  return fmt::format("The agent on {} ended its ranks, since it {}.", hosts,
                     quit.signal ? "got " + signal_name(*quit.signal)
                                 : "had not heard from the controller for " + describe_duration(quit.silence_seconds));
}

std::optional<Verdict> find_agent_quit(const JobView& job) {
  const std::vector<int> ended =
      job.where([](const RankView& rank) { return rank.observation.agent_quit.has_value(); });
  if (ended.empty()) return std::nullopt;
  const AgentQuit quit = job[ended.front()].observation.agent_quit.value_or(AgentQuit{});
  const std::string hosts = list_hosts(job, ended);
  return Verdict{.kind = VerdictKind::Unreachable,
                 .message = describe_quit(quit, hosts) + " No rank is at fault.",
                 .advice = quit.signal ? fmt::format("See whether {} was shut down. Then launch again.", hosts)
                                       : "Launch again. A job outlasts a suspended controller by --reconnect-grace, "
                                         "and 'lockstep start --on HOST' makes it independent of this computer."};
}

std::optional<Verdict> find_exit(const JobView& job) {
  const std::vector<int> exited = job.where(&RankView::exited);

  // A rank that gave up may have done so because another died. One that had lost a peer already did.
  const auto innocence = [&](int rank) {
    return std::pair(job[rank].phase() == RankPhase::Halted, exit_of(job[rank]).failure.has_value());
  };
  const auto least = innocence(std::ranges::min(exited, {}, innocence));
  Verdict verdict{.kind = VerdictKind::Exited, .ranks = exited, .waiting = all_but(job, exited)};
  std::erase_if(verdict.ranks, [&](int rank) { return innocence(rank) != least; });

  const RankView& first = job.rearmost(verdict.ranks);
  const ProcessExit exit = exit_of(first);
  if (may_be_misled(job, first)) return std::nullopt;
  Place place = job.missed_at(first.rank());
  if (place.stance == Stance::BeforeStep) place = first.place;  // There may never be another step.
  locate(verdict, place);
  verdict.message = fmt::format("{} {} {}{}", introduce(first), describe_exit(exit), describe(place, first.phase()),
                                exit.failure ? ": " + exit.failure->message : "");
  if (!verdict.message.ends_with('.')) verdict.message += '.';
  std::vector<int> others = exited;
  std::erase(others, first.rank());
  if (!others.empty()) verdict.message += fmt::format(" {} ended too.", name_ranks(others, "has", "have"));
  verdict.message += describe_dependants(verdict);
  verdict.advice = advise_on_exit(exit, first.plan.host);
  return verdict;
}

std::optional<Verdict> find_unreachable(const JobView& job) {
  const std::vector<int> lost = job.where([&](const RankView& rank) {
    return rank.observation.link_closed || rank.observation.silence_seconds >= job.limits().unreachable;
  });
  if (lost.empty()) return std::nullopt;

  const std::string host_list = list_hosts(job, lost);
  const RankView& first = job.rearmost(lost);
  const bool closed = first.observation.link_closed;
  Verdict verdict{.kind = VerdictKind::Unreachable, .ranks = lost, .waiting = all_but(job, lost)};
  locate(verdict, first.place);
  verdict.message = closed ? fmt::format("The connection to {} has ended.", host_list)
                           : fmt::format("There has been no word from {} for {}.", host_list,
                                         describe_duration(first.observation.silence_seconds));
  verdict.message +=
      fmt::format(" {} last seen {}.", name_ranks(lost, "was", "were"), describe(first.place, first.phase()));
  verdict.evidence.push_back(
      fmt::format("What follows about {} is from the last report.", uncapitalised(name_ranks(lost))));
  verdict.advice = advise_on_loss(first.observation, host_list);
  return verdict;
}

}  // namespace lockstep
