"""The two phases that muster-device-check does."""

import subprocess

from .setting import Failure, Setting, free_port


def check_kernels(setting: Setting) -> None:
    command = [str(setting.device_check), setting.device(0), "kernels"]
    if subprocess.run(command, env=setting.environment()).returncode != 0:
        raise Failure("the device and the CPU disagree; see the lines above")
    setting.record("kernels and training match the CPU's", "passed")


def check_collectives(setting: Setting) -> None:
    """The last rank freezes itself, and the others must go on without it."""
    count = max(setting.cards, 3)
    port = free_port()
    ranks = [
        subprocess.Popen(
            [setting.device_check, setting.device(rank), "group", str(rank), str(count), port],
            env=setting.environment(f"rank{rank}"),
        )
        for rank in range(count)
    ]
    if any(rank.wait() != 0 for rank in ranks[:-1]):
        raise Failure("a rank failed; see the lines above")
    setting.record(f"sums, layouts, an abort and a new group on {count} ranks", "passed")
