"""The four programs on a GPU: a real one, or one of the two rigs that tests/gpu has."""

import json
import shlex
import shutil
import struct
from pathlib import Path

from support.cluster import Cluster
from support.programs import BIN, run, train_on_ranks

COUNTS = ("launches", "waits", "collectives", "bytes_sent", "bytes_downloaded", "peak_bytes")


def programs_with_trainer(folder, built, *trainer, first=""):
    """Copies, since a worker starts the trainer that is beside it."""
    for name in ("jobctl", "muster-coordinator", "muster-worker"):
        shutil.copy(built / name, folder)
    (folder / "muster-trainer").write_text(
        f'#!/bin/sh\n{first}\nexec {shlex.join(map(str, trainer))} "$@"\n'
    )
    (folder / "muster-trainer").chmod(0o755)
    return folder


def with_stand_in_gpus(trainer):
    """Writes a trainer that claims the cards of CUDA_VISIBLE_DEVICES, for the fake NVML."""
    trainer.write_text(f"""#!/bin/bash
[[ $1 == devices ]] || exec {BIN}/muster-trainer "$@"
IFS=, read -ra cards <<<"${{CUDA_VISIBLE_DEVICES//9/}}"
echo '{{"protocol": 1, "gpus": '${{#cards[@]}}', "platform": {{"device_kind": "cuda"}}}}'
""")
    trainer.chmod(0o755)


def real_gpu():
    """Its name, or None unless the machine has one and the build is for CUDA."""
    found = json.loads(run("muster-trainer", "devices", env={"CUDA_VISIBLE_DEVICES": "0"}).stdout)
    return found["platform"]["hardware"] if found.get("gpus") else None


class Device:
    """Programs that compute real numbers on it. `kind` is PyTorch's name for it."""

    def __init__(self, kind, folder):
        self.kind = kind
        if kind == "strict":
            self.name = "Strict device"
            self.programs = programs_with_trainer(
                folder, BIN, BIN.parent / "tests/gpu/strict-trainer"
            )
            return
        self.name = real_gpu()
        # NCCL lets ranks share a card only if it takes them for different machines.
        first = "export CUDA_VISIBLE_DEVICES=0 NCCL_HOSTID=$$ NCCL_SOCKET_IFNAME=lo"
        self.programs = programs_with_trainer(folder, BIN, BIN / "muster-trainer", first=first)


class SimulatedGpu:
    """`build` is a build for CUDA that has the target simulated_gpu."""

    def __init__(self, folder, build):
        self.build = build
        self.toolchain = Path((self.build / "environment").read_text().strip())
        # Only the worker gets the stand-in for NVML, which has less than LibTorch would ask of it.
        preload = f"LD_PRELOAD={self.build}/tests/gpu/libcuda.so.1"
        self.launcher = ["/usr/bin/env", "LD_LIBRARY_PATH=", "CUDA_VISIBLE_DEVICES=0", preload]
        built = self.build / "bin"
        self.programs = programs_with_trainer(
            folder, built, *self.launcher, built / "muster-trainer"
        )
        (folder / "cards").write_text("12 40 0 0")
        self.env = {
            "CUDA_VISIBLE_DEVICES": "0",
            "LD_LIBRARY_PATH": str(self.build / "tests"),
            "FAKE_GPUS": str(folder / "cards"),
        }

    def run(self, program, *arguments, **options):
        return run(*self.launcher, self.build / program, *arguments, **options)

    def cluster(self, folder, **settings_by_node):
        def launcher(name):
            return ["/usr/bin/env", f"NCCL_HOSTID={name}", *settings_by_node.get(name, [])]

        return Cluster(folder, self.env, launcher=launcher, programs=self.programs)

    def train(self, job, output, *overrides, ranks=1, **settings):
        """The result has what the first rank's card counted."""

        def env(rank):
            counts = f"{output}-{rank}.counts"
            return {"NCCL_HOSTID": str(rank), "SIMULATED_GPU_COUNTS": counts, **settings}

        trained = train_on_ranks(
            job, output, *overrides, ranks=ranks, programs=self.programs, env=env
        )
        numbers = struct.unpack_from(f"{len(COUNTS)}q", Path(f"{output}-0.counts").read_bytes())
        trained.counts = dict(zip(COUNTS, numbers, strict=True))
        return trained
