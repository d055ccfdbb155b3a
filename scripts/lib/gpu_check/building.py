"""Builds against this Python's PyTorch: the device's checks alone, or an archive of everything."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import torch

from .setting import ROOT, Failure, say, torch_folder, wheel_libraries

PROGRAMS = [
    "jobctl",
    "muster-coordinator",
    "muster-worker",
    "muster-trainer",
    "muster-device-check",
]
SCRIPTS = [
    "scripts/gpu-check",
    "scripts/lib/gpu_check",
    "bench/train_peer.py",
    "docs/gpus.md",
    "LICENSE",
]
MOST_BYTES = 60_000_000
# In an archive: the PyTorch that it was built against.
STAMP = "pytorch.txt"


def run(*command: object, **variables: str) -> None:
    if subprocess.run(list(map(str, command)), env={**os.environ, **variables}).returncode != 0:
        raise Failure(f"{Path(str(command[0])).name} failed; the cause is above")


def require_nvcc() -> None:
    if not torch.version.cuda:
        raise Failure("this PyTorch is for CPUs only; set PYTHON to one whose PyTorch has CUDA")
    wanted = torch.version.cuda.split(".")[0]
    if not shutil.which("nvcc"):
        raise Failure(f"nvcc isn't on PATH; install CUDA {wanted}'s")
    if f"release {wanted}." not in subprocess.check_output(["nvcc", "--version"], text=True):
        raise Failure(f"this PyTorch is for CUDA {wanted} and nvcc isn't; put that one's on PATH")
    say(f"building against PyTorch {torch.__version__}")


def build_device_check() -> Path:
    require_nvcc()
    if not shutil.which("cmake"):
        raise Failure("cmake isn't on PATH; install it")
    folder = ROOT / "build/gpu-check"
    architectures = "native" if torch.cuda.device_count() else "80"
    settings = [f"-DMUSTER_TORCH={torch_folder()}", f"-DCMAKE_CUDA_ARCHITECTURES={architectures}"]
    run("cmake", "-S", ROOT / "tests/device", "-B", folder, "--log-level=ERROR", *settings)
    cores = len(os.sched_getaffinity(0))
    run("cmake", "--build", folder, "--parallel", cores, "--target", "muster-device-check")
    return folder / "bin/muster-device-check"


def libraries_of(programs: list[Path], toolchain: Path) -> set[Path]:
    """Those that the loader takes from the toolchain, because the wheel has none of that name."""
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, wheel_libraries()))}
    report = subprocess.check_output(["ldd", *programs], env=env, text=True)
    found = map(Path, re.findall(r"=> (.+) \(0x", report))
    return {path for path in found if path.is_relative_to(toolchain)}


def pack(archive: Path) -> None:
    if (ROOT / STAMP).exists():
        raise Failure("this is an unpacked archive, with no source; run --pack in a checkout")
    require_nvcc()
    archive.parent.mkdir(parents=True, exist_ok=True)
    # As deep as the usual folder, so that the compiler's cache serves all that needs no LibTorch.
    build = ROOT / f"build-wheel-{torch.__version__}"
    variables = {"MUSTER_BUILD": str(build), "MUSTER_TORCH": str(torch_folder())}
    # The same version may have moved to another folder since the last time.
    cache = build / "CMakeCache.txt"
    if cache.exists() and f"={torch_folder()}\n" not in cache.read_text():
        shutil.rmtree(build)
    run(ROOT / "scripts/build", "--cpu", *PROGRAMS, **variables)
    toolchain = Path((build / "environment").read_text().strip())
    programs = [build / "bin" / name for name in PROGRAMS]
    libraries = {path.name: path for path in libraries_of(programs, toolchain)}
    say("packing")
    with tempfile.TemporaryDirectory() as scratch:
        (staged := Path(scratch) / "staged").mkdir()
        for folder, files in (("bin", programs), ("lib", libraries.values())):
            (staged / folder).mkdir()
            for file in files:
                shutil.copy(file, staged / folder)
        strip = toolchain / "bin/x86_64-conda-linux-gnu-strip"
        # Not the others, which conda has edited in ways that `strip` can spoil.
        run(strip, *staged.glob("bin/*"), *staged.glob("lib/libstdc++*"))
        (staged / STAMP).write_text(f"{torch.__version__}\n")
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(staged, "muster-gpu-check")
            for name in SCRIPTS:
                packed.add(ROOT / name, f"muster-gpu-check/{name}")
    size = archive.stat().st_size
    if size > MOST_BYTES:
        raise Failure(
            f"{archive} takes {size / 1e6:.0f} MB, and the limit is {MOST_BYTES // 10**6}"
        )
    say(f"{archive} takes {size / 1e6:.0f} MB")
