"""What every phase is given."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
Command = list[object]


class Failure(Exception):
    """Something that was checked doesn't hold."""


class Skip(Exception):
    """This machine can't do it."""


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def torch_folder() -> Path:
    found = importlib.util.find_spec("torch")
    if found is None or found.origin is None:
        raise Failure(f"{sys.executable} has no PyTorch; set PYTHON to a Python that has")
    return Path(found.origin).parent


def wheel_libraries() -> list[Path]:
    return [torch_folder() / "lib", *sorted(torch_folder().parent.glob("nvidia/*/lib"))]


@dataclass
class Setting:
    device_check: Path
    programs: Path | None  # The folder of the four programs, if they are built.
    libraries: list[Path]
    cards: int  # With none, everything runs on the CPU.
    scratch: Path
    deadline: float  # By time.monotonic.

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def device(self, rank: int) -> str:
        return str(rank % self.cards) if self.cards else "cpu"

    def environment(self, host: str = "alone") -> dict[str, str]:
        """NCCL lets ranks share a card if each claims a host, and they then talk over sockets."""
        own = {"NCCL_HOSTID": host, "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        if not self.cards:
            own["CUDA_VISIBLE_DEVICES"] = ""
        if self.libraries:
            folders = [*map(str, self.libraries), os.environ.get("LD_LIBRARY_PATH", "")]
            own["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        return {"NCCL_DEBUG": "WARN", **os.environ, **own}

    def output_of(self, command: Command, timeout: float | None = None) -> str:
        words = list(map(str, command))
        result = subprocess.run(
            words, env=self.environment(), capture_output=True, text=True, timeout=timeout
        )
        if result.returncode != 0:
            said = (result.stdout + result.stderr).strip()[-2000:]
            raise Failure(f"{Path(words[0]).name} ended with status {result.returncode}: {said}")
        return result.stdout

    def record(self, name: str, outcome: str, summary: str = "", **figures: Any) -> None:
        """At once, so that it outlasts a phase that runs out of time."""
        print(f"{outcome}: {name}" + (f": {summary}" if summary else ""), flush=True)
        row = {"name": name, "outcome": outcome, "summary": summary, **figures}
        with (self.scratch / "checks.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
