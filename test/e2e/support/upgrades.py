"""A gateway that lives on through upgrades. Test modules name it in `pytest_plugins`."""

import ctypes
import os
import re
import signal
import socket

import pytest

from gateway import BINARY, PATIENCE, Gateway, completed, eventually

PR_SET_CHILD_SUBREAPER = 36
HAS_EXITED = os.WEXITED | os.WNOHANG | os.WNOWAIT
OUTCOME = r"upgraded: process \d+|the upgrade failed: .*"


class Upgradable(Gateway):
    """Runs through a symbolic link. All its processes share `log`, and `pid` is the newest."""

    def __init__(self, folder, text, listeners=1, **popen):
        self.folder, self.link, self.successors = folder, folder / "fangate", []
        self.link.symlink_to(BINARY)
        (folder / "upgradable.conf").write_text(completed(text))
        super().__init__(["-c", folder / "upgradable.conf"], listeners, [self.link], **popen)
        self.pid = self.process.pid

    def install(self, script=None):
        """Makes the binary on disk a shell script, or the real one again."""
        self.link.unlink()
        if script is None:
            self.link.symlink_to(BINARY)
        else:
            self.link.write_text(f"#!/bin/sh\n{script}\n")
            self.link.chmod(0o755)

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new))

    def signal(self, number):
        os.kill(self.pid, number)

    def begin_upgrade(self):
        self._outcomes = len(re.findall(OUTCOME, self.log))
        self.signal(signal.SIGUSR2)

    def hold_upgrade(self):
        """Begins an upgrade whose new process waits. Returns the function that lets it start."""
        os.mkfifo(latch := self.folder / "latch")
        self.install(f'read _ < {latch}; exec {BINARY} "$@"')
        self.begin_upgrade()
        self.held = int(self.await_log(r"upgrading: .* process (\d+)")[0])
        return lambda: latch.write_text("\n")

    def outcome(self):
        """Waits for the upgrade to end. Returns why it failed, or None."""
        line = self.await_log(OUTCOME, self._outcomes + 1)[self._outcomes]
        if line.startswith("the upgrade failed"):
            return line.partition(": ")[2]
        self.pid = int(line.split()[-1])
        self.successors.append(self.pid)
        return None

    def upgrade(self):
        self.begin_upgrade()
        return self.outcome()

    def stop(self):
        """Requires a clean exit of every process. Each becomes our child once its parent exits."""
        for channel in self._channels:
            channel.close()
        if self.successors:
            self.signal(signal.SIGTERM)
        try:
            if self.successors:
                self.process.wait(PATIENCE)
            while self.successors:
                eventually(lambda: os.waitid(os.P_PID, self.successors[0], HAS_EXITED))
                assert os.waitpid(self.successors.pop(0), 0)[1] == 0, self.log
        finally:
            for pid in self.successors:
                os.kill(pid, signal.SIGKILL)
            super().stop()


@pytest.fixture
def upgradable(cleanup, tmp_path):
    """Starts an Upgradable from YAML."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    cleanup.callback(prctl, PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def start(text, listeners=1, **popen):
        gateway = Upgradable(tmp_path, text, listeners, **popen)
        cleanup.callback(gateway.stop)
        return gateway

    return start


class ServiceManager:
    """Receives what sd_notify sends. A name that starts with @ is abstract."""

    def __init__(self, cleanup, name):
        self.environment = {**os.environ, "NOTIFY_SOCKET": str(name)}
        self._socket = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(re.sub("^@", "\0", str(name)))
        self._socket.settimeout(PATIENCE)

    def next(self):
        return dict(line.split("=", 1) for line in self._socket.recv(4096).decode().splitlines())
