"""A cluster of real processes on loopback. Each has a folder of its own."""

import contextlib
import json
import os
import signal
import subprocess

import psutil

from support.programs import BIN, run, set_flags, wait_until


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Cluster:
    def __init__(self, folder, env=None, host="127.0.0.1", launcher=lambda name: [], programs=BIN):
        """`launcher` gives the words that put a process in its network namespace."""
        self.programs = programs
        self.host = host
        self.launcher = launcher
        self.folder = folder
        self.env = env or {}
        self.processes = {}
        self.config = folder / "coordinator/client.yaml"
        folder.mkdir(exist_ok=True)

    def __enter__(self):
        self.start_coordinator()
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-6000:]}")

    def start(self, name, program, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [
                    *self.launcher(name),
                    self.programs / program,
                    "--state-dir",
                    self.folder / name,
                    *map(str, arguments),
                ],
                env={**os.environ, **self.env},
                cwd="/",
                stdout=log,
                stderr=log,
            )

    def start_coordinator(self, *flags):
        self.start("coordinator", "muster-coordinator", "--listen", f"{self.host}:0", *flags)
        wait_until(lambda: self.jobctl("nodes", check=False).returncode == 0, "it listens")

    def start_worker(self, name, slots=1, price=0, flags=(), join=None):
        join = join or self.folder / "coordinator/join.yaml"
        self.start(
            name,
            "muster-worker",
            "--join",
            join,
            "--name",
            name,
            "--slots",
            slots,
            "--threads",
            1,
            "--price",
            price,
            *flags,
        )

    def add_workers(self, *names, slots=1):
        for name in names:
            self.start_worker(name, slots)
        for name in names:
            self.await_node(name, "READY")

    def signal(self, name, number):
        self.processes[name].send_signal(number)

    def kill(self, name):
        """SIGKILL. Checks that no trainer outlives its worker."""
        process = self.processes.pop(name)
        children = []
        with contextlib.suppress(psutil.NoSuchProcess):
            children = (
                psutil.Process(process.pid).children(recursive=True)
                if process.poll() is None
                else []
            )
        process.kill()
        process.wait()
        wait_until(lambda: all(map(is_gone, children)), f"the trainers of {name} are gone")

    def stop(self, name):
        """SIGTERM, as at a reboot."""
        self.signal(name, signal.SIGTERM)
        assert self.processes[name].wait(timeout=90) == 0
        del self.processes[name]

    def blobs(self, name):
        return self.folder / name / "blobs"

    def jobctl(self, *arguments, **options):
        return run(
            *self.launcher("coordinator"),
            self.programs / "jobctl",
            "--config",
            self.config,
            *arguments,
            **options,
        )

    def grant(self, name, *flags, role="user"):
        """Returns a function that runs jobctl with the new credential."""
        file = self.folder / f"{name}.yaml"
        self.jobctl("grant", name, file, "--role", role, *flags)
        return lambda *words, **options: run("jobctl", "--config", file, *words, **options)

    def json(self, *arguments):
        return json.loads(self.jobctl(*arguments, "-o", "json").stdout)

    def submit(self, file, *overrides):
        return int(self.jobctl("submit", file, *set_flags(overrides)).stdout)

    def status(self, job):
        return self.json("status", job)

    def events(self, job, kind):
        return [event["message"] for event in self.json("events", job) if event["kind"] == kind]

    def await_node(self, name, state):
        def reached():
            return {node["name"]: node["state"] for node in self.json("nodes")}.get(name) == state

        wait_until(reached, f"{name} is {state}")

    def await_status(self, job, condition, what, timeout=90):
        def reached():
            status = self.status(job)
            if condition(status):
                return status
            assert status["state"] not in ("SUCCEEDED", "FAILED"), (
                f"{status['reason']}, before {what}"
            )
            return None

        return wait_until(reached, what, timeout)

    def await_state(self, job, state):
        return self.await_status(job, lambda status: status["state"] == state, f"it is {state}")

    def await_step(self, job, step):
        return self.await_status(
            job,
            lambda status: status["step"] >= step and status["state"] == "RUNNING",
            f"step {step}",
        )

    def await_checkpoint(self, job, step=1):
        return self.await_status(
            job,
            lambda status: status["checkpoint"]["step"] >= step,
            "a checkpoint",
        )

    def finish(self, job, timeout="2m"):
        """Waits for success, and checks that every step has exactly one row of metrics."""
        self.jobctl("wait", job, "--timeout", timeout)
        status = self.status(job)
        steps = [row["step"] for row in self.json("metrics", job)]
        assert steps == list(range(1, status["total_steps"] + 1))
        return status

    def losses(self, job):
        return [row["loss"] for row in self.json("metrics", job)]
