"""Stands in for systemctl: runs the real unit files, as their user, with no systemd."""

import os
import pwd
import shlex
import subprocess
import sys
import time
from pathlib import Path


def is_active(unit):
    try:
        return ") Z" not in Path(f"/proc/{Path('/run', unit).read_text()}/stat").read_text()
    except OSError:
        return False


def start(unit):
    lines = Path("/etc/systemd/system", unit).read_text().splitlines()
    keys = dict(line.split("=", 1) for line in lines if "=" in line)
    user = pwd.getpwnam(keys["User"])
    with Path("/var/log", unit).open("w") as log:
        process = subprocess.Popen(
            shlex.split(keys["ExecStart"].replace("%%", "%").replace("$$", "$")),
            env=dict([keys["Environment"].split("=")]),
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    Path("/run", unit).write_text(str(process.pid))


verb, unit = sys.argv[1], sys.argv[-1]
if verb == "is-active":
    sys.exit(not is_active(unit))
if verb == "show":
    # A unit's name serves as its run's id, by which the stand-in for journalctl finds the log.
    state = "active" if is_active(unit) else "inactive"
    print({"--property=InvocationID": unit, "--property=ActiveState": state}.get(sys.argv[2], ""))
if verb in ("restart", "disable", "stop") and is_active(unit):
    os.kill(int(Path("/run", unit).read_text()), 15)
    while is_active(unit):
        time.sleep(0.01)
if verb in ("start", "restart") and not is_active(unit):
    start(unit)
