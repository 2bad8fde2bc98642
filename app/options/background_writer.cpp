#include "app/options/background_writer.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include <fmt/format.h>

namespace lockstep {

struct BackgroundWriter::Backlog {
  bool has_work() const { return !text.empty() || dropped_lines > 0; }

  void run(const std::function<void(std::string_view)>& write) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return has_work() || is_abandoned; });
      if (is_abandoned) return;
      std::string batch = std::exchange(text, {});
      if (const int64_t lines = std::exchange(dropped_lines, 0)) {
        batch += fmt::format("({} lines were dropped here, because nobody was reading.)\n", lines);
      }
      is_writing = true;
      lock.unlock();
      write(batch);
      lock.lock();
      is_writing = false;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::string text;
  int64_t dropped_lines = 0;  ///< After `text`.
  bool is_writing = false;
  bool is_abandoned = false;
};

BackgroundWriter::BackgroundWriter(std::function<void(std::string_view)> write, size_t max_backlog_bytes)
    : backlog_(std::make_shared<Backlog>()), max_backlog_bytes_(max_backlog_bytes) {
  std::thread([backlog = backlog_, write = std::move(write)] { backlog->run(write); }).detach();
}

BackgroundWriter::~BackgroundWriter() {
  const std::lock_guard lock(backlog_->mutex);
  backlog_->is_abandoned = true;
  backlog_->changed.notify_all();
}

void BackgroundWriter::write(std::string_view text) {
  const std::lock_guard lock(backlog_->mutex);
  if (backlog_->dropped_lines > 0 || backlog_->text.size() + text.size() > max_backlog_bytes_) {
    backlog_->dropped_lines += std::ranges::count(text, '\n');
  } else {
    backlog_->text += text;
  }
  backlog_->changed.notify_all();
}

void BackgroundWriter::flush(std::chrono::milliseconds timeout) {
  std::unique_lock lock(backlog_->mutex);
  backlog_->changed.wait_for(lock, timeout, [this] { return !backlog_->has_work() && !backlog_->is_writing; });
}

}  // namespace lockstep
