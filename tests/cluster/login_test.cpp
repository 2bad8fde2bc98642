// Logins that need an answer. A real sshd would check them against the machine's own accounts, so libssh plays it.

#include <array>
#include <atomic>
#include <deque>
#include <thread>

#include <libssh/server.h>
#include <sys/socket.h>

#include "engine/cluster/ssh/libssh_handles.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/ssh_shell.h"
#include "tests/support/errors.h"
#include "tests/support/loopback.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr std::string_view kPassword = "it's $ecret";

// Wants each of `factors` in turn. Its keyboard-interactive login asks for the password and a code. Its
// shell knows one `echo`, and it is no way to another host.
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
    ssh_channel channel = nullptr;
    while (const LibsshHandle<ssh_message, ssh_message_free> message{ssh_message_get(session.get())}) {
      if (passed == factors_.size() && serve_session(message.get(), channel)) continue;
      const int method = ssh_message_type(message.get()) == SSH_REQUEST_AUTH ? ssh_message_subtype(message.get()) : 0;
      const bool due = passed < factors_.size() && method == factors_[passed];
      if (due && method == SSH_AUTH_METHOD_INTERACTIVE && ssh_message_auth_kbdint_is_response(message.get()) == 0) {
        std::array prompts{"Password: ", "Verification code: "};
        std::array<char, 2> echo{0, 1};
        ssh_message_auth_interactive_request(message.get(), "", "", prompts.size(), prompts.data(), echo.data());
        continue;
      }
      if (due && method == SSH_AUTH_METHOD_PUBLICKEY && is_only_an_offer(message.get())) {
        ssh_message_auth_reply_pk_ok_simple(message.get());
        continue;
      }
      const bool accepted = due && is_right(session.get(), message.get(), method);
      passed += accepted ? 1 : 0;
      ssh_message_auth_set_methods(message.get(), passed < factors_.size() ? factors_[passed] : 0);
      accepted ? ssh_message_auth_reply_success(message.get(), passed < factors_.size() ? 1 : 0)
               : ssh_message_reply_default(message.get());
    }
  }

  static bool serve_session(ssh_message message, ssh_channel& channel) {
    const std::pair request(ssh_message_type(message), ssh_message_subtype(message));
    if (request == std::pair<int, int>(SSH_REQUEST_CHANNEL_OPEN, SSH_CHANNEL_SESSION)) {
      channel = ssh_message_channel_request_open_reply_accept(message);
      return true;
    }
    if (request != std::pair<int, int>(SSH_REQUEST_CHANNEL, SSH_CHANNEL_REQUEST_EXEC)) return false;
    ssh_message_channel_request_reply_success(message);
    constexpr int kEcho = sizeof "echo";
    std::array<char, 64> line{};
    const int size = ssh_channel_read(channel, line.data(), line.size(), 0);
    if (size > kEcho) ssh_channel_write(channel, line.data() + kEcho, size - kEcho);
    return true;
  }

// The callbacks that replace these functions have none for keyboard-interactive logins.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  static bool is_only_an_offer(ssh_message message) {
    return ssh_message_auth_publickey_state(message) == SSH_PUBLICKEY_STATE_NONE;
  }

  static bool is_right(ssh_session session, ssh_message message, int method) {
    if (method == SSH_AUTH_METHOD_INTERACTIVE) {
      return ssh_userauth_kbdint_getanswer(session, 0) == kPassword &&
             ssh_userauth_kbdint_getanswer(session, 1) == std::string_view("123456");
    }
    return method == SSH_AUTH_METHOD_PUBLICKEY || ssh_message_auth_password(message) == kPassword;
  }
#pragma GCC diagnostic pop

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
    server.emplace(key, factors);
    configure("");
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

  void configure(const std::string& lines) {
    settings.config_file =
        folder.write("config", fmt::format("{}\nHost *\nHostName 127.0.0.1\nPort {}\nUser ada\nConnectTimeout "
                                           "120\nIdentityFile {}\nIdentityAgent none\n"
                                           "UserKnownHostsFile {}/known_hosts\nStrictHostKeyChecking accept-new\n",
                                           lines, server.value().port(), key.string(), folder.path().string()));
  }

  /// Returns the questions.
  std::vector<std::string> log_in_with(const std::deque<std::string>& typed) {
    answers = typed;
    asked.clear();
    start_ssh_shell(host, settings, Cancellation());
    return asked;
  }

  const std::string password{kPassword};
  TempFolder folder;
  std::filesystem::path key = folder.path() / "key";
  std::optional<Server> server;
  Host host{"a"};
  SshSettings settings{.memory = std::make_shared<LoginMemory>()};
  std::deque<std::string> answers;
  std::vector<std::string> asked;
  bool dawdles = false;
};

TEST_F(Login, APasswordIsAskedUntilRightAndThenKeptForThatHostAlone) {
  start({SSH_AUTH_METHOD_PASSWORD});
  EXPECT_THAT([&] { log_in_with({"typo-1", "typo-2", "typo-3", password}); },
              AllOf(FailsWith(ErrorKind::Environment, "a refused the login of user ada: "),
                    Not(FailsWith(ErrorKind::Environment, "typo"))));
  EXPECT_THAT(log_in_with({"typo", password}),
              ElementsAre("ada@127.0.0.1's password", "ada@127.0.0.1's password [again]"));
  EXPECT_THAT(log_in_with({}), IsEmpty());
  host.name = "b";
  EXPECT_THAT(log_in_with({password}), SizeIs(1));
}

TEST_F(Login, WhereNobodyIsAskedTheRefusalSaysSo) {
  start({SSH_AUTH_METHOD_PASSWORD});
  configure("BatchMode yes");
  EXPECT_THAT([&] { log_in_with({password}); }, FailsWith(ErrorKind::Environment, "with BatchMode"));
  configure("");
  settings.ask_secret = nullptr;
  EXPECT_THAT([&] { log_in_with({password}); }, FailsWith(ErrorKind::Environment, "where you can be asked"));
}

TEST_F(Login, ASecondFactorFollowsAKeyAndItsCodeIsNeverReused) {
  start({SSH_AUTH_METHOD_PUBLICKEY, SSH_AUTH_METHOD_INTERACTIVE});
  EXPECT_THAT(log_in_with({password, "123456"}),
              ElementsAre(testing::EndsWith("(ada@127.0.0.1) Password"), "(ada@127.0.0.1) Verification code"));
  EXPECT_THAT(log_in_with({"123456"}), ElementsAre("(ada@127.0.0.1) Verification code"));
  EXPECT_THAT(log_in_with({"000000", password, "123456"}), SizeIs(3));
  EXPECT_THAT([&] { log_in_with({}); },
              FailsWith(ErrorKind::Environment, "it asks '(ada@127.0.0.1) Verification code', and got no answer"));
}

TEST_F(Login, AJumpHostsPasswordServesAllHostsBehindItAndItsCodeIsAskedEachTime) {
  start({SSH_AUTH_METHOD_INTERACTIVE});
  configure("Host a b\nProxyJump gate\nHost b\nPort 1");
  // The jump host turns a client down only after it has logged in.
  EXPECT_THAT([&] { log_in_with({password, "123456"}); }, FailsWith(ErrorKind::Environment, "forwarding failed"));
  EXPECT_THAT(asked, ElementsAre(HasSubstr("Password"), HasSubstr("Verification code")));
  host.name = "b";
  EXPECT_THAT([&] { log_in_with({"123456"}); }, FailsWith(ErrorKind::Environment, "forwarding failed"));
  EXPECT_THAT(asked, ElementsAre(HasSubstr("Verification code")));
}

TEST_F(Login, AServerThatTiresOfWaitingIsCalledAgain) {
  start({SSH_AUTH_METHOD_PASSWORD});
  dawdles = true;
  EXPECT_THAT(log_in_with({password}), SizeIs(1));
}

}  // namespace
}  // namespace lockstep::test
