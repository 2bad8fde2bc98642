"""OpenSSH servers on the loopback interface, each with an empty home, as hosts for a launch."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

PATIENCE = 120  # seconds, which only a broken server reaches

SERVER_CONFIG = """ListenAddress 127.0.0.1:{port}
HostKey "{keys}/host"
AuthorizedKeysFile "{keys}/user.pub"
SetEnv "HOME={home}" "XDG_CACHE_HOME={home}/.cache"
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
"""

CLIENT_CONFIG = """Host {name}
  HostName 127.0.0.1
  Port {port}
  IdentityFile "{keys}/user"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "{keys}/known_hosts"
  ConnectTimeout {patience}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_listening(server, log):
    deadline = time.monotonic() + PATIENCE
    while "Server listening on" not in log.read_text():
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"sshd did not start: {log.read_text()}")
        time.sleep(0.02)


@contextlib.contextmanager
def ssh_hosts(folder, names):
    """Yields the SSH config that reaches them."""
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    if sshd is None:
        raise RuntimeError("The hosts need sshd. Install the package openssh-server.")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Its service would have made it.
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)

    with contextlib.ExitStack() as servers:
        clients, known = [], []
        for name in names:
            port, home = free_port(), folder / name
            config, log = folder / f"{name}.conf", folder / f"{name}.log"
            home.mkdir()
            log.touch()
            config.write_text(SERVER_CONFIG.format(port=port, keys=folder, home=home))
            await_listening(servers.enter_context(running([sshd, "-D", "-f", config, "-E", log])), log)
            clients.append(CLIENT_CONFIG.format(name=name, port=port, keys=folder, patience=PATIENCE))
            known.append(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "known_hosts").write_text("".join(known))
        (folder / "ssh_config").write_text("".join(clients))
        yield folder / "ssh_config"
