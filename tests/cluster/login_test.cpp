// Logins that need an answer. A real sshd would check them against the machine's own accounts, so libssh plays it.

#include <array>
#include <atomic>
#include <deque>
#include <thread>

#include <libssh/server.h>
#include <sys/socket.h>

#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/ssh_login.h"
#include "tests/support/errors.h"
#include "tests/support/loopback.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr std::string_view kPassword = "it's $ecret";

// Wants each of `factors` in turn. Its keyboard-interactive login asks for the password and a code.
class Server {
 public:
  Server(const std::filesystem::path& host_key, std::vector<int> factors) : factors_(std::move(factors)) {
    ssh_bind_options_set(bind_.get(), SSH_BIND_OPTIONS_HOSTKEY, host_key.c_str());
    thread_ = std::thread([this] {
      while ((caller_ = ::accept(listener_.socket.get(), nullptr, nullptr)) >= 0) serve();
    });
  }
  ~Server() {
    ::shutdown(listener_.socket.get(), SHUT_RDWR);
    thread_.join();
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  int port() const { return listener_.port; }
  void hang_up() const { ::shutdown(caller_, SHUT_RDWR); }

 private:
  void serve() {
    const SessionHandle session(ssh_new());
    if (ssh_bind_accept_fd(bind_.get(), session.get(), caller_) != SSH_OK ||
        ssh_handle_key_exchange(session.get()) != SSH_OK)
      return;
    size_t passed = 0;
    while (const LibsshHandle<ssh_message, ssh_message_free> message{ssh_message_get(session.get())}) {
      const int method = ssh_message_type(message.get()) == SSH_REQUEST_AUTH ? ssh_message_subtype(message.get()) : 0;
      const bool due = passed < factors_.size() && method == factors_[passed];
      if (due && method == SSH_AUTH_METHOD_INTERACTIVE && ssh_message_auth_kbdint_is_response(message.get()) == 0) {
        std::array prompts{"Password: ", "Verification code: "};
        std::array<char, 2> echo{0, 1};
        ssh_message_auth_interactive_request(message.get(), "", "", prompts.size(), prompts.data(), echo.data());
        continue;
      }
      const bool accepted = due && is_right(session.get(), message.get(), method);
      passed += accepted ? 1 : 0;
      ssh_message_auth_set_methods(message.get(), passed < factors_.size() ? factors_[passed] : 0);
      accepted ? ssh_message_auth_reply_success(message.get(), passed < factors_.size() ? 1 : 0)
               : ssh_message_reply_default(message.get());
    }
  }

  static bool is_right(ssh_session session, ssh_message message, int method) {
    if (method == SSH_AUTH_METHOD_INTERACTIVE) {
      return ssh_userauth_kbdint_getanswer(session, 0) == kPassword &&
             ssh_userauth_kbdint_getanswer(session, 1) == std::string_view("123456");
    }
// The callbacks that replace this function have none for keyboard-interactive logins.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return method == SSH_AUTH_METHOD_PUBLICKEY || ssh_message_auth_password(message) == kPassword;
#pragma GCC diagnostic pop
  }

  std::vector<int> factors_;
  LibsshHandle<ssh_bind, ssh_bind_free> bind_{ssh_bind_new()};
  LoopbackPort listener_{true};
  std::atomic<int> caller_ = -1;
  std::thread thread_;
};

class Login : public testing::Test {
 protected:
  void start(const std::vector<int>& factors) {
    generate_ssh_key(key);
    target.port = server.emplace(key, factors).port();
    settings.ask_secret = [this](const SecretPrompt& prompt) -> std::optional<std::string> {
      asked.push_back(
          fmt::format("{}{}{}", prompt.text, prompt.echo ? " [shown]" : "", prompt.retry ? " [again]" : ""));
      if (std::exchange(dawdles, false)) server.value().hang_up();
      if (answers.empty()) return std::nullopt;
      std::string answer = answers.front();
      answers.pop_front();
      return answer;
    };
  }

  /// Returns the questions.
  std::vector<std::string> log_in_with(const std::deque<std::string>& typed) {
    answers = typed;
    asked.clear();
    log_in(target, settings, Cancellation());
    return asked;
  }

  const std::string password{kPassword};
  TempFolder folder;
  std::filesystem::path key = folder.path() / "key";
  std::optional<Server> server;
  SshTarget target{.alias = "a",
                   .host_name = "127.0.0.1",
                   .user = "ada",
                   .connect_timeout = std::chrono::seconds(120),
                   .new_keys = NewKeyPolicy::Accept};
  SshSettings settings{.memory = std::make_shared<LoginMemory>()};
  std::deque<std::string> answers;
  std::vector<std::string> asked;
  bool dawdles = false;
};

TEST_F(Login, APasswordIsAskedUntilRightAndThenKeptForThatHostAlone) {
  start({SSH_AUTH_METHOD_PASSWORD});
  EXPECT_THAT(
      [&] { log_in_with({"typo-1", "typo-2", "typo-3", password}); },
      AllOf(FailsWith(ErrorKind::Environment, "a refused the login of user ada: it accepts none of the password."),
            Not(FailsWith(ErrorKind::Environment, "typo"))));
  EXPECT_THAT(log_in_with({"typo", password}), ElementsAre("Password for ada@a", "Password for ada@a [again]"));
  EXPECT_THAT(log_in_with({}), IsEmpty());
  target.alias = "b";
  EXPECT_THAT(log_in_with({password}), SizeIs(1));
}

TEST_F(Login, WhereNobodyIsAskedTheRefusalSaysSo) {
  start({SSH_AUTH_METHOD_PASSWORD});
  target.may_prompt = false;
  EXPECT_THAT([&] { log_in_with({password}); }, FailsWith(ErrorKind::Environment, "where you can be asked"));
}

TEST_F(Login, ASecondFactorFollowsAKeyAndItsCodeIsNeverReused) {
  start({SSH_AUTH_METHOD_PUBLICKEY, SSH_AUTH_METHOD_INTERACTIVE});
  target.identity_files = {key};
  EXPECT_THAT(log_in_with({password, "123456"}), ElementsAre("(ada@a) Password", "(ada@a) Verification code [shown]"));
  EXPECT_THAT(log_in_with({"123456"}), ElementsAre("(ada@a) Verification code [shown]"));
  EXPECT_THAT(log_in_with({"000000", password, "123456"}), SizeIs(3));
  EXPECT_THAT([&] { log_in_with({}); },
              FailsWith(ErrorKind::Environment, "it asks 'Verification code', and got no answer"));
}

TEST_F(Login, AServerThatTiresOfWaitingIsCalledAgain) {
  start({SSH_AUTH_METHOD_PASSWORD});
  dawdles = true;
  EXPECT_THAT(log_in_with({password}), SizeIs(1));
}

}  // namespace
}  // namespace lockstep::test
