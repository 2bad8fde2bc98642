#include "tests/support/scoped.h"

#include <csignal>
#include <cstdlib>

#include "engine/base/error.h"
#include "engine/os/files.h"

namespace lockstep::test {

ScopedVariable::ScopedVariable(std::string name, const std::string& value)
    : name_(std::move(name)), before_(environment_variable(name_.c_str())) {
  ::setenv(name_.c_str(), value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? ::setenv(name_.c_str(), before_->c_str(), 1) : ::unsetenv(name_.c_str());
}

ScopedFileLimit::ScopedFileLimit(uint64_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
  ::getrlimit(RLIMIT_FSIZE, &before_);
  const rlimit small{bytes, before_.rlim_max};
  if (::setrlimit(RLIMIT_FSIZE, &small) != 0) throw system_error("Cannot limit the size of files");
}

ScopedFileLimit::~ScopedFileLimit() {
  ::setrlimit(RLIMIT_FSIZE, &before_);
  std::signal(SIGXFSZ, handler_);
}

}  // namespace lockstep::test
