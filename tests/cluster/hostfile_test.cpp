#include "engine/cluster/hostfile/hostfile.h"

#include <filesystem>
#include <random>

#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/units.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/cluster/hostfile/host_names.h"
#include "engine/os/subprocess.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

// "ann@a/2201(0–1) b(all)"
std::string summary(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts) {
    text +=
        fmt::format("{}{}{}{}({})", text.empty() ? "" : " ", host.user ? *host.user + "@" : "", host.name,
                    host.port ? fmt::format("/{}", *host.port) : "", host.slots ? format_ranges(*host.slots) : "all");
  }
  return text;
}

std::string read(std::string_view text) {
  const Hostfile file = parse_hostfile(text);
  return file.problems.empty() ? summary(file.hosts) : file.problems.front().message;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Hostfile, ReadsEveryLaunchersForm) {
  const Cases cases{
      {"worker-1 slots=4\nworker_2 slots=1", "worker-1(0–3) worker_2(0)"},
      {"a\n10.0.0.5", "a(all) 10.0.0.5(all)"},
      {"ann@a slots=2 port=2201\nb user=bo\nann@example.org@c", "ann@a/2201(0–1) bo@b(all) ann@example.org@c(all)"},
      {"a port=2201 slots=1\na port=2202 slots=2", "a/2201(0) a/2202(0–1)"},
      {"fd00::1 slots=1\nann@[fd00::2]:2\n[::1] port=22\nfe80::1%eth0",
       "fd00::1(0) ann@fd00::2(0–1) ::1/22(all) fe80::1%eth0(all)"},
      {"a cpu=2 max_slots=4\nb count=1\nc max-slots=3", "a(0–1) b(0) c(0–2)"},
      {"a\nb\na\nA\nc\n^c", "a(0–2) b(all)"},
      {"a // one\n/* b\nc */ d /* two */ slots=1", "a(all) d(0)"},
      {"a:4\nb:1 # MPICH", "a(0–3) b(0)"},
      {"gpu[08-10,12] slots=1", "gpu08(0) gpu09(0) gpu10(0) gpu12(0)"},
      {"r[1-2]b[0-1],x y", "r1b0(all) r1b1(all) r2b0(all) r2b1(all) x(all) y(all)"},
      {"a, b slots=2", "a(0–1) b(0–1)"},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(read(text), expected) << text;
}

TEST(Hostfile, ReadsFilesAsPeopleSaveThem) {
  const std::vector<std::string> texts{
      "a slots=2\r\nb slots=1\r\n",
      "a slots=2\rb slots=1",
      "\uFEFFa slots=2\n\uFEFFb slots=1\n\x1A",
      "\ta\tslots=2\t\n\n  \nb   slots=01",
      "a SLOTS = 2\nb Slots= 1",
      "a slots=2#fast\nb slots=1 # café /* not a block",
      "a\u00A0slots=2\u200B\nb\u3000slots=1",
      "a,slots=2,\nb, slots=1",
      utf16(u"\uFEFFa slots=2 # \U0001F680\r\nb slots=1\r\n", false),
      utf16(u"\uFEFFa slots=2\nb slots=1", true),
  };
  const TempFolder folder;
  for (const std::string& text : texts) {
    EXPECT_EQ(summary(load_hostfile(folder.write("hosts", text))), "a(0–1) b(0)") << text;
  }
}

TEST(Hostfile, AnEncodingIsNeverGuessed) {
  const Cases cases{{"a\r\nb\rc model=/caf\xE9", "hosts, line 3: It is not UTF-8. Save the file as UTF-8."},
                    {utf16(u"a slots=2", false), "UTF-16 without a byte-order mark"},
                    {utf16(u"\uFEFFa # \xD800!", true), "hosts: It is not valid UTF-16BE at byte 10"}};
  const TempFolder folder;
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { load_hostfile(folder.write("hosts", bad.first)); }, FailsWith(ErrorKind::BadInput, bad.second));
  }
  EXPECT_THAT(read("a # \xE9"), HasSubstr("not UTF-8"));
  EXPECT_THAT([] { parse_deepspeed_env("A=\xE9", "it"); },
              FailsWith(ErrorKind::BadInput, "it, line 1: It is not UTF-8"));
}

TEST(Hostfile, ReadsTheSettingsOfOneHost) {
  const Hostfile file = parse_hostfile(
      "a slots=2 Model = \"/my models/#1//x\" interface=eth1 env=CUDA_VISIBLE_DEVICES=2,5 env=B=\"it's $HOME\" # note\n"
      "pod[1-2] ssh=no wrapper=“kubectl exec -i '%h x' --” env='J={\"a\": 1}' model=/data/*/b#2\n");
  ASSERT_EQ(summary(file.hosts), "a(0–1) pod1(all) pod2(all)");
  EXPECT_EQ(file.hosts[0].model, "/my models/#1//x");
  EXPECT_EQ(file.hosts[0].interface, "eth1");
  EXPECT_THAT(file.hosts[0].environment,
              testing::ElementsAre(Setting{"CUDA_VISIBLE_DEVICES", "2,5"}, Setting{"B", "it's $HOME"}));
  EXPECT_TRUE(needs_ssh(file.hosts[0]));
  EXPECT_FALSE(needs_ssh(file.hosts[2]));
  EXPECT_THAT(file.hosts[2].wrapper, testing::ElementsAre("kubectl", "exec", "-i", "pod2 x", "--"));
  EXPECT_EQ(file.hosts[2].environment.at(0).value, R"({"a": 1})");
  EXPECT_EQ(file.hosts[2].model, "/data/*/b#2");
}

class DeepSpeedEnv : public testing::Test {
 protected:
  DeepSpeedEnv() : umask_(::umask(022)) {}
  ~DeepSpeedEnv() override { ::umask(umask_); }

  /// Of the folder "work".
  auto reading() const {
    return [this] { read_deepspeed_env({folder.path() / "work"}); };
  }

  const TempFolder folder;

 private:
  mode_t umask_;
};

TEST_F(DeepSpeedEnv, IsRefusedIfOthersCanWriteToItOrToItsFolder) {
  const auto target = folder.write("elsewhere/variables", "LD_PRELOAD=x");
  const auto link = folder.write("work/other", "").parent_path() / ".deepspeed_env";
  std::filesystem::create_symlink("../elsewhere/variables", link);
  for (const auto& part : {target, target.parent_path(), link.parent_path()}) {
    ASSERT_EQ(::chmod(part.c_str(), 0757), 0);
    EXPECT_THAT(reading(), FailsWith(ErrorKind::BadInput, "others can write to " + part.string() + " "));
    ASSERT_EQ(::chmod(part.c_str(), 0755), 0);
  }
  ASSERT_EQ(::chmod(link.parent_path().c_str(), 01777), 0);
  EXPECT_NO_THROW(reading()()) << "In a folder like /tmp nobody can replace it.";
}

TEST_F(DeepSpeedEnv, IsRefusedIfAnotherUserOrGroupHasAHandInIt) {
  if (::geteuid() != 0) GTEST_SKIP() << "Only root can give files away.";
  constexpr int kOther = 4321;
  const auto target = folder.write("elsewhere/variables", "LD_PRELOAD=x");
  const auto link = folder.write("work/other", "").parent_path() / ".deepspeed_env";
  std::filesystem::create_symlink(target, link);
  for (const auto& part : {link, link.parent_path(), target, target.parent_path()}) {
    ASSERT_EQ(::lchown(part.c_str(), kOther, kOther), 0);
    EXPECT_THAT(reading(), FailsWith(ErrorKind::BadInput, part.string() + " belongs to another user"));
    ASSERT_EQ(::lchown(part.c_str(), 0, kOther), 0);
  }
  EXPECT_NO_THROW(reading()());
  ASSERT_EQ(::chmod(target.c_str(), 0664), 0);
  EXPECT_THAT(reading(), FailsWith(ErrorKind::BadInput, "others can write to"));
}

TEST_F(DeepSpeedEnv, IsReadFromEachFolderInTurnAsPeopleWriteIt) {
  using testing::ElementsAre;
  using testing::FieldsAre;
  const auto home = folder.write("home/.deepspeed_env", "\uFEFFA=8(x3)\r\n\r\n# note\r\nexport B = \"b=c d\"\r\n");
  const auto work = folder.write("work/.deepspeed_env", "A=it's $HOME");
  const std::vector<VariableFile> files =
      read_deepspeed_env({home.parent_path(), folder.path() / "none", work.parent_path(), work.parent_path() / "."});
  ASSERT_THAT(files, ElementsAre(FieldsAre(home, ElementsAre(Setting{"A", "8(x3)"}, Setting{"B", "b=c d"})),
                                 FieldsAre(work, ElementsAre(Setting{"A", "it's $HOME", true}))));
  EXPECT_EQ(describe(files[0]), "Using " + home.string() + ", which sets A, B for the ranks.");
  const auto bad = folder.write(".deepspeed_env", "A=1\nB 2\n");
  EXPECT_THAT([&] { read_deepspeed_env({folder.path()}); }, FailsWith(ErrorKind::BadInput, bad.string() + ", line 2"));
}

TEST(Hostfile, SuggestsWhatToWrite) {
  const Cases cases{
      {"a slot=2", "Write slots=2."},
      {"a gpus=4", "Write slots=4."},
      {"a 4", "write 'a slots=4'"},
      {"a slots 4", "lacks its '='"},
      {"a slots:4", "lacks its '='"},
      {"a port 2201", "lacks its '='"},
      {"a slots=2x", "'2x' is not a number of slots"},
      {"a slots=-1", "from 1 to 256"},
      {"a slots=99999999999", "from 1 to 256"},
      {"a slots=", "is not a number of slots"},
      {"a slots=0", "start the line with #"},
      {"a slots=0,1", "one count"},
      {"a slots=2 slots=3", "repeats a setting"},
      {"a slots=4 max_slots=2", "more than max_slots=2"},
      {"a slots=2 b slots=2", "its own line"},
      {"my server slots=2", "a name has no spaces"},
      {"slots=2", "no host name"},
      {"a colour=red", "The settings are"},
      {"a model=/my models", "in quotes"},
      {"a model=\"/my models", "never closed"},
      {"a model= # none", "path is empty"},
      {"a env=DEBUG", "like NCCL_DEBUG=INFO"},
      {"a ssh=no", "needs another way"},
      {"a ssh=maybe", "neither ssh=yes nor ssh=no"},
      {"a\na model=/m", "already on line 1"},
      {"a port=70000", "from 1 to 65535"},
      {"a:2201", "write 'a port=2201'"},
      {"a:22", "write 'a port=22'"},
      {"a:2 slots=4", "write 'a port=2'"},
      {"ssh://a", "is not a host"},
      {"10.0.0.256", "not an IPv4 address"},
      {"gpu[4-1]", "lowest number first"},
      {"gpu[1-4", "lacks a ']'"},
      {"gpu[0-2147483647]", "more than 4096 hosts"},
      {"r[1-100]b[1-100]", "more than 4096 hosts"},
      {"a slots=2\nA slots=2", "A is already on line 1"},
      {"a /* open", "Close it with */"},
      {"# nothing", "There are no hosts"},
      {"", "There are no hosts"},
  };
  for (const auto& [text, advice] : cases) EXPECT_THAT(read(text), HasSubstr(advice)) << text;
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

TEST(Hostfile, AnEmptyVariableDoesNotSwallowTheNextSetting) {
  const std::vector<Host> hosts = parse_hostfile("a env=CUDA_VISIBLE_DEVICES= slots=2 env=KEY=YQ== port=2201").hosts;
  ASSERT_EQ(summary(hosts), "a/2201(0–1)");
  EXPECT_THAT(hosts[0].environment, testing::ElementsAre(Setting{"CUDA_VISIBLE_DEVICES", ""}, Setting{"KEY", "YQ=="}));
}

TEST(Hostfile, RefusesWhatIsBeyondItsLimits) {
  const Cases cases{
      {std::string((4 << 20) + 1, '#'), "limit of 4.0 MiB"},
      {repeated("a,", 40'000), "limit of 64.0 KiB"},
      {"a[1-4096]\nb", "more than 4096 hosts"},
      {repeated("^a[1-4096]\n", 1000), "more than 131072 names"},
      {"a" + repeated("[1]", 9), "at most 8 ranges"},
      {std::string(252, 'a') + "[1-4096]", "too long for a host name"},
      {"a" + repeated(" env=A=1", 65), "at most 64 settings"},
      {"a env=A=" + std::string(9000, 'x'), "of 8.0 KiB in all"},
      {"a wrapper=" + repeated("%h", 17), "16 of %h"},
      {"a wrapper='" + repeated("x ", 129) + "'", "at most 128 words"},
  };
  for (const auto& [text, limit] : cases) EXPECT_THAT(read(text), HasSubstr(limit));
  EXPECT_THAT(parse_hostfile("a[1-4096]\na1").problems, testing::IsEmpty());
  EXPECT_THAT(parse_hostfile(repeated("a slots=x\n", 1000)).problems, testing::SizeIs(100));
  EXPECT_THAT([] { apply_filter({{"a"}}, {.include = std::string((1 << 20) + 1, 'a')}); },
              FailsWith(ErrorKind::BadInput, "limit of 1.0 MiB"));
}

TEST_F(DeepSpeedEnv, AValueIsWhatTheShellOfAHostMakesOfIt) {
  const ScopedVariable set("SET", "a b");
  const ScopedVariable empty("EMPTY", "");
  for (const std::string text :
       {R"("eth0")", "'eth0'", "=eth0,^docker", "~/x;y|z*", "/x:$SET", "${SET}b:$SETb:$UNSET.", R"("$EMPTY"b)",
        "5$ $/$%", R"(\$SET \" \\ \` \n)", "${SET:-x}${EMPTY:-y}${EMPTY-z}${UNSET-w}",
        "/x${SET:+:$SET}${EMPTY:+y}${EMPTY+z}${UNSET+w}", "${UNSET:-${EMPTY:-${SET}}}}"}) {
    const std::string expected = run_program({"/bin/sh", "-c", "export A=\"" + text + R"("; printf %s "$A")"}).out;
    ASSERT_NE(expected, "") << text;
    EXPECT_EQ(expanded_value(parse_deepspeed_env("A=" + text, "it").at(0)), expected) << text;
  }
}

TEST_F(DeepSpeedEnv, WhatOnlyAShellCouldExpandIsRefused) {
  const Cases cases{{"$(id)", "has a command"},           {"`id`", "has a command"},
                    {"${B:-$((1+1))}", "has a command"},  {"pa$$word", "names one of a shell's own"},
                    {"${B%/*}", "has a ${…} other than"}, {"${}", "has a ${…} other than"},
                    {"${B:-", "has a '${' without"},      {repeated("${B:-", 100), "nests"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT([line = "\nA=" + text] { parse_deepspeed_env(line, "it"); },
                FailsWith(ErrorKind::BadInput, "it, line 2: The value of A " + cause));
  }
  const ScopedVariable large("LARGE", std::string(100'000, 'x'));
  EXPECT_THAT([] { expanded_value(shell_setting("A", "$LARGE$LARGE")); },
              FailsWith(ErrorKind::BadInput, "grows beyond"));
}

TEST_F(DeepSpeedEnv, NothingIsSilentlyLostOrBeyondItsLimits) {
  EXPECT_THAT(parse_deepspeed_env("A=1\rB=2\r", "it"), testing::SizeIs(2));
  const Cases cases{{"AB=1\0002"s, "null byte"},
                    {repeated("A=1\n", 257), "more than 256 variables"},
                    {std::string(70'000, '#'), "limit of 64.0 KiB"}};
  for (const auto& [text, cause] : cases) {
    folder.write("work/.deepspeed_env", text);
    EXPECT_THAT(reading(), FailsWith(ErrorKind::BadInput, cause));
  }
  const ScopedVariable named("DS_ENV_FILE", "absent");
  EXPECT_THAT(reading(), FailsWith(ErrorKind::BadInput, "DS_ENV_FILE names absent"));
}

TEST(Hostfile, RefusesNamesThatCouldActAsOptionsOrShellText) {
  for (const std::string& name : {"-v"s, "a;b"s, "$(a)"s, "`a`"s, "a|b"s, "'a'"s, "a%h"s, "fe80::1%$a"s, "ab\0c"s}) {
    EXPECT_THAT(parse_hostfile(name + " slots=1").hosts, testing::IsEmpty()) << name;
    EXPECT_THAT(parse_hostfile(name + "@a").hosts, testing::IsEmpty()) << name;
  }
}

TEST(Hostfile, KeepsTheGoodLinesAndNumbersEveryProblem) {
  const Hostfile file = parse_hostfile("/* two\r\nlines */\r\na slots=x\r\nb\r\n\r\nc 2\r\n");
  ASSERT_EQ(summary(file.hosts), "b(all)");
  EXPECT_EQ(file.hosts[0].line, 4);
  EXPECT_THAT(file.problems, testing::ElementsAre(testing::Field(&HostfileProblem::line, 3),
                                                  testing::Field(&HostfileProblem::line, 6)));
}

TEST(Hostfile, RandomTextGivesSafeHostsOrProblems) {
  const std::vector<std::string> pieces{
      "a", "1", "-",  "[",  "]",  ",",   ":",    "::",    "@",    "=",   " ",        "^",
      "#", "%", "\n", "/*", "*/", "\0"s, "\xFF", "slots", "port", "env", "wrapper=", "\""};
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  for (int round = 0; round < 20'000; ++round) {
    std::string text;
    for (size_t length = random() % 12; length > 0; --length) text += pieces[random() % pieces.size()];
    const Hostfile file = parse_hostfile(text);
    ASSERT_FALSE(file.hosts.empty() && file.problems.empty()) << text;
    for (const Host& host : file.hosts) ASSERT_NO_THROW(check_host_name(host.name)) << text;
  }
}

TEST(Hostfile, LoadingNamesTheFileAndTheLine) {
  const TempFolder folder;
  const auto good = folder.write("good", utf16(u"\uFEFFa slots=2 # é\n", false));
  EXPECT_EQ(read_hostfile_text(good), "a slots=2 # é\n");
  EXPECT_EQ(summary(load_hostfile(good)), "a(0–1)");
  const auto bad = folder.write("bad", "a\nb slots=two\n");
  EXPECT_THAT([&] { load_hostfile(bad); }, FailsWith(ErrorKind::BadInput, bad.string() + ", line 2: 'two' is not"));
  EXPECT_THAT([&] { load_hostfile(folder.path() / "gone"); }, FailsWith(ErrorKind::BadInput, folder.path() / "gone"));
}

std::string filtered(const HostFilter& filter) {
  return summary(apply_filter(parse_hostfile("a slots=4\nb slots=2\nfd00::1").hosts, filter));
}

TEST(HostFilter, SelectsInHostfileOrder) {
  EXPECT_EQ(filtered({}), "a(0–3) b(0–1) fd00::1(all)");
  EXPECT_EQ(filtered({.include = "b@a:3,0@A:1, 0"}), "a(0–1, 3) b(0–1)");
  EXPECT_EQ(filtered({.include = "[fd00::1]:5"}), "fd00::1(5)");
  EXPECT_EQ(filtered({.exclude = "a:1@b:0,1@fd00::1"}), "a(0, 2–3)");
  EXPECT_EQ(filtered({.num_nodes = 1, .num_gpus = 3}), "a(0–2)");
  EXPECT_EQ(filtered({.num_gpus = 1}), "a(0) b(0) fd00::1(0)");
}

TEST(HostFilter, RefusesWhatCannotBeMeant) {
  const std::vector<std::pair<HostFilter, std::string>> cases{
      {{.include = "c"}, "has no host 'c'"},
      {{.include = "a:7"}, "a has no slot 7. It has 0–3."},
      {{.include = "a:0-2"}, "one by one"},
      {{.exclude = "[fd00::1]:0"}, "Add slots= on line 3"},
      {{.exclude = "a@b@fd00::1"}, "leaves no host"},
      {{.include = "a", .exclude = "b"}, "not both"},
      {{.include = "a", .num_gpus = 1}, "cannot be combined"},
      {{.num_nodes = 4}, "the hostfile's 3, not 4"},
      {{.num_gpus = 0}, "from 1"},
      {{.num_gpus = 3}, "b has slots=2"},
  };
  for (const auto& bad : cases) EXPECT_THAT([&] { filtered(bad.first); }, FailsWith(ErrorKind::BadInput, bad.second));
}

}  // namespace
}  // namespace lockstep::test
