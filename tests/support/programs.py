"""Runs the built programs."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("MUSTER_BIN", ROOT / "build/bin"))


def run(program, *arguments, env=None, check=True, timeout=900, **options):
    result = subprocess.run(
        [BIN / program, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert not check or result.returncode == 0, f"exit {result.returncode}: {result.stderr}"
    return result


def set_flags(overrides):
    return [word for override in overrides for word in ("--set", override)]


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


class Trained:
    """What `muster-trainer run` left in a folder."""

    def __init__(self, output):
        self.model = output / "model"
        self.result = json.loads((output / "result.json").read_text())
        self.metrics = read_lines(output / "metrics.jsonl")
        self.folder = output
        self.losses = [row["loss"] for row in self.metrics]

    @property
    def predictions(self):
        """Without their log-probabilities, which rounding changes."""
        rows = read_lines(self.folder / "predictions.jsonl")
        return [{key: row[key] for key in row if key != "log_probability"} for row in rows]

    @property
    def log_probabilities(self):
        return [row.get("log_probability") for row in read_lines(self.folder / "predictions.jsonl")]


def inspect(data, *flags, env=None):
    return json.loads(run("muster-trainer", "inspect", data, *flags, "-o", "json", env=env).stdout)


def torchrun(ranks, *program, env=None, **options):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    env = {"GLOO_SOCKET_IFNAME": "lo", **(env or {})}
    return run(*launcher, *rendezvous, *program, env=env, **options)


def train(job, output, *overrides, ranks=1, env=None):
    """Trains with no cluster: alone, or under the real torchrun."""
    arguments = ["run", job, "--output", output, *set_flags(overrides)]
    if ranks == 1:
        run("muster-trainer", *arguments, env=env)
    else:
        torchrun(ranks, "--no-python", BIN / "muster-trainer", *arguments, env=env)
    return Trained(output)


def wait_until(condition, what, timeout=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        # A condition that starts a program would otherwise take most of a core.
        time.sleep(min(max(2 * (time.monotonic() - asked), 0.01), 0.1))


def flip_byte(path):
    with Path(path).open("r+b") as file:
        file.seek(Path(path).stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))


def peak_memory(pid):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def train_on_ranks(job, output, *overrides, ranks, programs=BIN, env=lambda rank: {}):
    """As under srun, which starts sooner than torchrun. Each rank's log is beside the output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = [programs / "muster-trainer", "run", job, "--output", output, *set_flags(overrides)]
    logs = [Path(f"{output}-{rank}.log") for rank in range(ranks)]
    processes, peaks = [], []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                own = {**os.environ, **shared, "RANK": str(rank), **env(rank)}
                processes.append(subprocess.Popen(command, env=own, stdout=file, stderr=file))

        def ended():
            peaks.extend(peak_memory(each.pid) for each in processes if each.poll() is None)
            codes = {each.poll() for each in processes}
            return codes == {0} or any(codes)

        wait_until(ended, "the ranks have ended", timeout=300)
        assert not any(each.poll() for each in processes), "\n".join(map(Path.read_text, logs))
    finally:
        for process in processes:
            process.kill()
            process.wait()
    trained = Trained(output)
    trained.peak_memory = max(peaks, default=0)
    return trained


def shipped_with_defaults(file):
    """What a dry run prints of a file in configs/. One of them names data that its user brings."""
    own_data = ["--set=data.train=data/dates.jsonl"] * (file.stem == "nllb-new-language")
    return run("jobctl", "submit", file, "--dry-run", *own_data).stdout
