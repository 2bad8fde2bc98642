"""A full disk, a home that cannot be written, no GPU, endless input, output that goes nowhere, and Ctrl-C."""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, PATIENCE, command_line, family_of, lockstep, wait_until

INCIDENT = FIXTURES / "formats/incident-1.json"
CRASH = ["--inject", "rank=0,step=0,site=logits,fault=crash"]


def fill_disk(process_id=0):
    """From now on that process cannot add a byte to any file."""
    resource.prlimit(process_id, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


class BadDay(unittest.TestCase):
    """Fails a test that leaves a process behind."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.state, self.prompts, self.answers = (self.folder / name for name in ("state", "prompts", "answers"))
        self.prompts.mkdir()
        self.add_prompt("a")
        self.batch = command_line("batch", "--input", self.prompts, "--output", self.answers, "--max-new-tokens", 2)
        self.environment = os.environ | {"XDG_STATE_HOME": str(self.state), "TMPDIR": str(self.folder)}
        self.addCleanup(wait_until, lambda: not self.processes())

    def add_prompt(self, name):
        (self.prompts / ".draft").write_text(json.dumps({"id": name, "prompt": name}))
        (self.prompts / ".draft").rename(self.prompts / f"{name}.json")

    def processes(self):
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [file.parent.name] if f"TMPDIR={self.folder}".encode() in file.read_bytes() else []
        return found

    def start(self, line, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(line, env=self.environment, encoding="utf-8", **pipes | options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def expect(self, process, code, message, typed=None):
        """Returns its results."""
        results, errors = process.communicate(typed, PATIENCE)
        self.assertEqual(process.returncode, code, errors)
        self.assertIn(message, errors)
        return results

    def chat_once(self):
        chat = self.start(command_line("chat", "--json", "--max-new-tokens", 2))
        print("one", file=chat.stdin, flush=True)
        self.assertIn("tokens", chat.stdout.readline())
        return chat


class FullDisk(BadDay):
    def start_full(self, line):
        # Given a temporary folder, ThreadSanitizer writes a file before the program begins.
        self.environment["TMPDIR"] = str(self.folder / "absent")
        return self.start(line, preexec_fn=fill_disk)

    def test_a_batch_stops_and_keeps_its_results(self):
        watch = self.start([*self.batch, "--watch"])
        wait_until((self.answers / "a.json").exists)
        fill_disk(watch.pid)
        self.add_prompt("b")
        self.assertIn("1 to go", self.expect(watch, 1, f"Cannot write {self.answers}/b.json: File too large"))
        self.assertEqual(os.listdir(self.answers), ["a.json"])
        self.assertIn("1 answered, 1 finished earlier", self.expect(self.start(self.batch), 0, ""))

    def test_a_verdict_comes_without_its_incident(self):
        chat = self.chat_once()
        fill_disk(chat.pid)
        (rank,) = (own for own, line in family_of(chat.pid).items() if " rank 0" in line)
        os.kill(rank, signal.SIGKILL)
        chat.wait(PATIENCE)
        last = json.loads(self.expect(chat, 3, "There is no incident file. Cannot write"))
        self.assertEqual((last["verdict"]["kind"], last["incident"]), ("exited", None))
        self.assertEqual([file.name for file in self.folder.rglob("*") if file.is_file()], ["a.json"])

    def test_save_keeps_the_old_file_and_the_conversation(self):
        saved = self.prompts / "a.json"
        before = saved.read_text()
        chat = self.chat_once()
        fill_disk(chat.pid)
        self.assertIn("tokens", self.expect(chat, 2, f"Cannot write {saved}", f"/save {saved}\ntwo\n"))
        self.assertEqual((saved.read_text(), os.listdir(self.prompts)), (before, ["a.json"]))

    def test_a_job_without_an_entry_does_not_start(self):
        self.expect(self.start_full(command_line("start")), 1, "entry.json: File too large. Make room")
        self.assertEqual(os.listdir(self.state / "lockstep/jobs"), [])

    def test_a_trace_leaves_no_half_file(self):
        explain = lockstep("explain", INCIDENT, "--trace", self.prompts / "trace.json")
        self.expect(self.start_full(explain), 1, "Cannot write")
        self.assertEqual(os.listdir(self.prompts), ["a.json"])


class NoHome(BadDay):
    def test_a_job_runs_and_says_what_it_cannot_keep(self):
        # Permissions would not stop root.
        self.environment = {name: value for name, value in self.environment.items() if not name.startswith("XDG_")}
        self.environment["HOME"] = "/proc/self"
        self.expect(self.start(command_line("generate", "--prompt", "a", *CRASH)), 3, "There is no incident file")
        self.expect(self.start(self.batch), 0, "")
        self.expect(self.start(command_line("start")), 1, "Set XDG_STATE_HOME")
        self.assertEqual(self.expect(self.start(lockstep("jobs")), 0, ""), "No jobs.\n")


class NoGpu(BadDay):
    def test_every_command_that_asks_for_one_says_so(self):
        self.environment["CUDA_VISIBLE_DEVICES"] = "-1"
        lines = [command_line(command, "--prompt", "a") for command in ("generate", "audit")]
        lines += [command_line(command) for command in ("plan", "chat", "bench", "start")]
        for line in (*lines, command_line("serve", "--port", 0), self.batch, lockstep("selftest")):
            with self.subTest(line[1]):
                self.expect(self.start([*line, "--device", "cuda"]), 1, "use --device cpu")
        self.assertEqual(os.listdir(self.state / "lockstep/jobs"), [])


class PipedHostfile(BadDay):
    def test_a_command_that_needs_the_hosts_twice_reads_them_once(self):
        for command, *options in (
            ("audit", "--prompt-ids", 5, "--max-new-tokens", 2),
            ("bench", "--batch", 300, "--prompt-tokens", 1, "--new-tokens", 2, "--repeats", 1),
            ("start",),
        ):
            with self.subTest(command):
                process = self.start(command_line(command, "--hostfile", "/dev/stdin", "--json", *options))
                self.assertTrue(json.loads(self.expect(process, 0, "", "localhost slots=2\n")))
        self.expect(self.start(lockstep("stop")), 0, "")


class EndlessInput(BadDay):
    def test_each_is_refused_at_its_limit(self):
        hosts = self.folder / "hosts"
        hosts.write_text("node-a.invalid\n")
        endless = self.enterContext(open("/dev/zero"))
        for line, limit in (
            (lockstep("tokenize", "--model", FIXTURES / "llama"), "64 MiB"),
            (lockstep("explain", endless.name), "64.0 MiB"),
            (lockstep("hosts", endless.name), "4.0 MiB"),
            (command_line("chat", "--messages", endless.name), "64.0 MiB"),
            (command_line("plan", "--hostfile", hosts, "--ssh-config", endless.name), "16.0 MiB"),
        ):
            with self.subTest(line[1]):
                self.expect(self.start(line, stdin=endless), 2, limit)


class NoOutput(BadDay):
    def setUp(self):
        super().setUp()
        self.full = self.enterContext(open("/dev/full", "w"))

    def test_every_command_says_so(self):
        short = ["--prompt", "a", "--max-new-tokens", 2]
        (self.folder / "hosts").write_text("a\n")
        for line in (
            *(command_line(command, *short) for command in ("generate", "audit")),
            *(command_line(command) for command in ("plan", "doctor", "chat")),
            command_line("serve", "--port", 0),
            command_line("bench", "--prompt-tokens", 1, "--new-tokens", 2, "--repeats", 1),
            self.batch,
            lockstep("hosts", self.folder / "hosts"),
            lockstep("tokenize", "--model", FIXTURES / "llama"),
            lockstep("explain", INCIDENT),
            *(lockstep(word) for word in ("jobs", "selftest", "--help")),
        ):
            with self.subTest(line[1]):
                self.expect(self.start(line, stdout=self.full), 1, "Cannot write to standard output: No space", "a")
        self.assertTrue((self.answers / "a.json").exists())

    def test_a_closed_stream_is_not_taken_for_another(self):
        self.expect(self.start(["sh", "-c", 'exec "$@" >&-', "sh", *self.batch]), 1, "Cannot write to standard output")

    def test_a_full_pipe_that_does_not_block_is_waited_for(self):
        (self.folder / "hosts").write_text("node-[1-4000] slots=8\n")
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        hosts = self.start(lockstep("hosts", self.folder / "hosts", "--json"), stdout=writing)
        wait_until(lambda: not select.select([], [writing], [], 0)[1] or hosts.poll() is not None)
        os.close(writing)
        with open(reading) as results:
            self.assertEqual(len(json.load(results)["hosts"]), 4000)
        self.expect(hosts, 0, "")

    def test_a_verdict_keeps_its_exit_code(self):
        generate = command_line("generate", "--json", "--prompt", "a", *CRASH)
        self.expect(self.start(generate, stdout=self.full), 3, "Cannot write to standard output")

    def test_start_names_the_job_that_carries_on(self):
        errors = self.start(command_line("start"), stdout=self.full).communicate(timeout=PATIENCE)[1]
        stopped = json.loads(self.expect(self.start(lockstep("stop", "--json")), 0, ""))["stopped"]
        self.assertIn(f"carries on, until `lockstep stop {stopped}`", errors)


class CtrlC(BadDay):
    def interrupt(self, process, survivors=frozenset()):
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
        self.expect(process, 130, "Interrupted.")
        wait_until(lambda: survivors.issuperset(self.processes()))

    def blocker(self):
        """A wrapper that never starts its command, and the file that shows it running."""
        script, mark = self.folder / "blocker", self.folder / "mark"
        script.write_text(f"touch {mark}; exec sleep {2 * PATIENCE}")
        return f"sh {script}", mark

    def interrupt_at(self, mark, lines):
        for line in lines:
            with self.subTest(line[1]):
                mark.unlink(missing_ok=True)
                process = self.start(line)
                wait_until(lambda process=process: mark.exists() or process.poll() is not None)
                self.interrupt(process)

    def test_while_input_is_read(self):
        pipe = self.folder / "pipe"
        os.mkfifo(pipe)
        for line in (
            *(lockstep(command, pipe) for command in ("hosts", "explain")),
            *(lockstep(command, "--hostfile", pipe) for command in ("jobs", "attach", "stop", "doctor", "start")),
            lockstep("tokenize", "--model", FIXTURES / "llama", "--messages", pipe),
            command_line("chat", "--messages", pipe),
            command_line("batch", "--input", pipe, "--output", self.answers),
        ):
            with self.subTest(line[1]):
                process = self.start(line)
                with pipe.open("w"):
                    self.interrupt(process)

    def test_while_a_host_is_reached(self):
        wrapper, mark = self.blocker()
        hosts = ["--hostfile", self.folder / "hosts"]
        hosts[1].write_text(f'node-a slots=1 ssh=no wrapper="{wrapper}"\n')
        lines = [command_line(command, *hosts) for command in ("doctor", "plan", "chat", "start")]
        self.interrupt_at(mark, lines + [lockstep(command, *hosts) for command in ("jobs", "attach", "stop")])

    def test_while_the_host_of_a_job_that_was_found_is_reached_again(self):
        self.expect(self.start(command_line("start")), 0, "")
        wrapper, mark = self.blocker()
        once, asked = self.folder / "once", self.folder / "asked"
        once.write_text(f'mkdir {asked} && exec "$@"; exec {wrapper}')
        self.environment["XDG_CACHE_HOME"] = str(self.folder)
        job = set(self.processes())
        for command in ("attach", "stop"):
            with self.subTest(command):
                process = self.start(lockstep(command, "--on", f'node-a ssh=no wrapper="sh {once}"'))
                wait_until(lambda process=process: mark.exists() or process.poll() is not None)
                self.interrupt(process, survivors=job)
                mark.unlink()
                asked.rmdir()
        self.assertIn("1 rank ended", self.expect(self.start(lockstep("stop")), 0, ""))

    def test_while_the_hub_is_silent(self):
        hub = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        hub.settimeout(PATIENCE)
        self.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HOME": str(self.folder)}
        self.environment |= {"HF_HUB_OFFLINE": "0", "HF_HUB_ETAG_TIMEOUT": str(PATIENCE), "HF_TOKEN": "none"}
        for line in (
            lockstep("tokenize", "--model", "owner/model"),
            *(command_line(command, model="owner/model") for command in ("doctor", "plan", "chat", "start")),
        ):
            with self.subTest(line[1]):
                process = self.start(line)
                with hub.accept()[0]:
                    self.interrupt(process)

    def test_a_batch_keeps_its_results(self):
        watch = self.start([*self.batch, "--watch"])
        wait_until((self.answers / "a.json").exists)
        self.interrupt(watch)
        self.assertIn("0 answered, 1 finished earlier", self.expect(self.start(self.batch), 0, ""))

    def test_while_ranks_start(self):
        self.environment["LOCKSTEP_RANK_WRAPPER"], mark = self.blocker()
        lines = [command_line(command, "--prompt", "a") for command in ("generate", "audit")]
        lines += [command_line(command) for command in ("chat", "bench", "start")]
        self.interrupt_at(mark, [*lines, command_line("serve", "--port", 0), self.batch])
        self.assertEqual(os.listdir(self.state / "lockstep/jobs"), [])

    def test_while_kernels_are_checked(self):
        selftest = self.start(lockstep("selftest", "--device", "cpu"))
        selftest.stdout.readline()
        self.interrupt(selftest)

    def test_attach_leaves_the_job_running(self):
        self.expect(self.start(command_line("start")), 0, "")
        attach = self.start(lockstep("attach", "--json"))
        attach.stdout.readline()
        attach.send_signal(signal.SIGINT)
        self.expect(attach, 130, "Interrupted.")
        self.assertIn("1 rank ended", self.expect(self.start(lockstep("stop")), 0, ""))

    def test_a_chat_that_is_ended_from_outside_is_saved(self):
        chat = self.chat_once()
        chat.send_signal(signal.SIGTERM)
        chat.wait(PATIENCE)
        self.expect(chat, 143, "The conversation is saved")
        (saved,) = self.folder.glob("lockstep-chat-*")
        self.assertEqual(json.loads(saved.read_text())["messages"][0], {"role": "user", "content": "one"})
