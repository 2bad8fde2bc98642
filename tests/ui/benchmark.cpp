// Measures the window: how promptly it answers under load, whether its memory grows, and what an idle job costs it.

#include <QApplication>
#include <QTabBar>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <thread>

#include <sys/resource.h>
#include <unistd.h>

#include "tests/ui/real_job.h"
#include "tests/ui/scripted.h"
#include "tests/ui/simulated_job.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kHosts = 32;
constexpr int kGpusOfHost = 8;
const RankReady kChatModel{.has_tokenizer = true, .has_chat_template = true};

struct View {
  const char* name;
  ui::Page page;
  int tab = 0;
};

constexpr std::array<View, 4> kViews{{{"playground", ui::Page::Playground},
                                      {"monitor", ui::Page::Monitor},
                                      {"timeline", ui::Page::Monitor, 1},
                                      {"diagnose", ui::Page::Diagnose}}};

void show(const Driver& console, const View& view) {
  console.find<QTabBar>("Monitor view").setCurrentIndex(view.tab);
  Q_EMIT console.session().page_wanted(view.page);
}

void run_events_for(std::chrono::milliseconds duration) {
  QEventLoop loop;
  QTimer::singleShot(duration, &loop, &QEventLoop::quit);
  loop.exec();
}

/// Prose with some Markdown, in paragraphs of 60 tokens.
std::string token_text(int64_t number) {
  if (number % 60 == 59) return ".\n\n";
  return number % 23 == 0 ? " **bold**" : number % 2 == 0 ? " token" : " of";
}

/// A thread sends 500 tokens and 10 reports a second. With each token it posts a call, and the time until the event
/// loop makes it is the delay.
void measure_delay() {
  const SimulatedJob job(kHosts, kGpusOfHost);
  ScriptedConsole console;
  console.stop_testing_models();
  console.launch(kChatModel, job.plan());
  console.send_prompt("Go on.");
  std::vector<double> delays;
  QObject receiver;
  const std::jthread engine([&, request = console.last_request(), start = Clock::now()](const std::stop_token& stop) {
    for (int64_t token = 0; !stop.stop_requested(); ++token) {
      std::this_thread::sleep_until(start + (token * 2ms));
      console.clock_seconds = static_cast<double>(token) / 500;
      console.post(TokenGenerated{request, 0, token_text(token)});
      if (token % 50 == 0) console.post(job.running(1 + console.clock_seconds));
      if (token % 500 == 0) console.post(JobSummary{.generated_tokens = token, .running_sequences = 1});
      QMetaObject::invokeMethod(
          &receiver,
          [&delays, posted = Clock::now()] { delays.push_back(Milliseconds(Clock::now() - posted).count()); },
          Qt::QueuedConnection);
    }
  });
  for (const View& view : kViews) {
    show(console, view);
    run_events_for(500ms);
    delays.clear();
    run_events_for(6s);
    std::ranges::sort(delays);
    fmt::print("delay, {}: median {:.1f} ms, 99th percentile {:.1f} ms, most {:.1f} ms\n", view.name,
               delays.at(delays.size() / 2), delays.at(delays.size() * 99 / 100), delays.back());
  }
}

double resident_mebibytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * ::sysconf(_SC_PAGESIZE)) / 0x1p20;
}

/// Every report is folded in, and five log lines a second. The window is drawn twice a simulated minute.
void measure_memory(int minutes) {
  const SimulatedJob job(kHosts, kGpusOfHost);
  ScriptedConsole console;
  console.stop_testing_models();
  console.launch(kChatModel, job.plan());
  fmt::print("resident MiB by simulated minute:");
  for (int report = 1; report <= minutes * 600; ++report) {
    console.clock_seconds += 0.1;
    console.post(job.running(report / 10.0));
    if (report % 2 == 0) console.post(LogLine{"gpu-01", 0, fmt::format("Line {} of a talkative rank", report)});
    console.session().job.link().drain();
    if (report % 300 == 0) {
      show(console, kViews.at(report / 300 % kViews.size()));
      QCoreApplication::processEvents();
    }
    if (report % 6000 == 0) fmt::print(" {}: {:.1f};", report / 600, resident_mebibytes());
  }
  fmt::print("\n");
}

double processor_seconds() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const auto seconds = [](const timeval& time) {
    return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
  };
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

/// All threads of the window's process, beside four real ranks that have answered a prompt.
void measure_idle() {
  constexpr auto kSpan = 8s;
  LocalConsole console({.model = fixture("llama"), .ranks = 4, .device = DeviceKind::Cpu});
  console.stop_testing_models();
  console.launch();
  console.send_prompt("Hello");
  eventually([&] { return !console.session().conversation.busy(); });
  for (const View& view : std::span(kViews).first(2)) {
    show(console, view);
    run_events_for(2s);
    const double before = processor_seconds();
    run_events_for(kSpan);
    fmt::print("idle, {}: {:.2f}% of a core\n", view.name, 100 * (processor_seconds() - before) / kSpan.count());
  }
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  const QApplication application(argc, argv);
  const QStringList parts = QApplication::arguments().mid(1);
  try {
    if (parts.empty() || parts.contains("delay")) lockstep::test::measure_delay();
    if (parts.empty() || parts.contains("memory")) lockstep::test::measure_memory(60);
    if (parts.empty() || parts.contains("idle")) lockstep::test::measure_idle();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
