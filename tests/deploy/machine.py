"""A CloudLab node: namespaces of its own, over folders that last through a reboot."""

import subprocess
import sys
from pathlib import Path

import psutil

from support.needs import root_tool
from support.programs import ROOT, run

# A machine has no network, so it builds with the toolchain that is here.
CACHE = {"MUSTER_CACHE": str(Path((ROOT / "build/environment").read_text().strip()).parents[1])}
OWN_FOLDERS = ("/srv/muster", "/var/log", "/usr/local/bin", "/root/.config")


class Machine:
    def __init__(self, folder, launcher, repository, hidden=()):
        self.folder, self.launcher, self.repository, self.hidden = (
            folder,
            launcher,
            repository,
            hidden,
        )
        self.first = None
        for path in OWN_FOLDERS:
            (folder / path[1:]).mkdir(parents=True)
        run("/bin/cp", "--archive", "/etc", folder)
        (folder / "stand-in.py").write_text(Path(__file__).with_name("systemctl.py").read_text())
        self.add_tool("systemctl", f'exec {sys.executable} -I {folder}/stand-in.py "$@"')
        self.add_tool("journalctl", '[ -z "$3" ] || cat "/var/log/${3#*=}"')
        self.add_tool("geni-get", "echo the key that every node of this experiment is given")
        self.add_tool("sudo", 'exec "$@"')
        self.add_tool("nvidia-smi", "true")

    def add_tool(self, name, body):
        (path := self.folder / "usr/local/bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def boot(self):
        """Everything on the machine is a descendant of one process, and dies with it."""
        lines = ["mount -t tmpfs none /run", "mount -t tmpfs none /srv"]
        for path in (*OWN_FOLDERS, "/etc"):
            lines += [f"mkdir -p {path}", f"mount --bind {self.folder}{path} {path}"]
        lines += [f"mount -t tmpfs none {path}" for path in self.hidden]
        script = " && ".join([*lines, "echo", "{ cat <&3 & wait; } 3<&0"])
        self.first = subprocess.Popen(
            [
                *self.launcher,
                root_tool("unshare"),
                "--mount-proc",
                "--pid",
                "--kill-child",
                "sh",
                "-c",
                script,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.first.stdout.readline()

    def lose_power(self):
        if self.first:
            self.first.communicate()
            self.first = None

    def run(self, command, **options):
        [inside] = psutil.Process(self.first.pid).children()
        command = command.replace("/local/repository", str(self.repository))
        enter = [root_tool("nsenter"), f"--target={inside.pid}", "--mount", "--net", "--pid"]
        return run(
            *enter, "bash", "-c", f"PATH=/usr/local/bin:$PATH; {command}", env=CACHE, **options
        )

    def log(self):
        return (self.folder / "var/log/muster-setup.log").read_text()
