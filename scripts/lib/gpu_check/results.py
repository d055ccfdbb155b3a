"""The output folder."""

import json
import sys
import time
from pathlib import Path
from typing import Any


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Results:
    """A later run adds to the report. In the JSON it replaces only the phases that it runs."""

    def __init__(self, folder: Path, machine: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "results.json"
        self.report = (folder / "report.txt").open("a")
        self.machine = machine
        self.phases: dict[str, Any] = {}
        earlier = json.loads(self.file.read_text()) if self.file.exists() else {}
        # A rehearsal's results must not pass for the card's.
        if earlier.get("machine") == machine:
            self.phases = earlier["phases"]
        self.echo(f"==> {now()} {json.dumps(machine)}")

    def echo(self, line: str) -> None:
        for file in (self.report, sys.stdout):
            print(line.rstrip("\n"), file=file, flush=True)

    def update(self, name: str, phase: dict[str, Any]) -> None:
        self.phases[name] = phase
        staged = self.file.with_suffix(".new")
        staged.write_text(json.dumps({"machine": self.machine, "phases": self.phases}, indent=1))
        staged.replace(self.file)
