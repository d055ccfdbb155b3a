"""Runs clang-tidy on every source file of the build, in the batches that they are compiled in.

A pass is remembered under a hash of all that could change it, with the checkout's path taken out,
so every clone shares the cache.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(rb'^#include "([^"]+)"', re.MULTILINE)
# GCC's precompiled headers mean nothing to clang, and the outputs don't matter.
DROPPED_WITH_VALUE = {"-include", "-o", "-c"}
DROPPED = {"-Winvalid-pch", "-Werror"}


def clang_flags(command: str) -> list[str]:
    """Turns the build's GCC command into flags that let clang find the same headers."""
    compiler, *words = shlex.split(command)
    prefix = Path(compiler).parents[1]
    triple = Path(compiler).name.removesuffix("-g++")
    installation = next((prefix / "lib/gcc" / triple).iterdir())
    flags = [
        f"--target={triple}",
        f"--sysroot={prefix / triple / 'sysroot'}",
        f"--gcc-install-dir={installation}",
    ]
    remaining = iter(words)
    for word in remaining:
        if word in DROPPED_WITH_VALUE:
            next(remaining)
        elif word not in DROPPED:
            flags.append(word)
    return flags


@functools.cache
def contents(path: Path) -> bytes:
    return path.read_bytes()


def own_includes(source: Path, search: list[Path]) -> list[Path]:
    """The source and every file of ours that it reaches. The flags pin the libraries' headers."""
    found = [source]
    for path in found:
        for name in INCLUDE.findall(contents(path)):
            candidates = {(folder / name.decode()).resolve() for folder in [path.parent, *search]}
            found += sorted(file for file in candidates if file.exists() and file not in found)
    return found


def check(entry: dict[str, str], build: Path, cache: Path, cuda: Path, version: bytes) -> bool:
    source = Path(entry["file"])
    reached = own_includes(source, [ROOT, build / "generated"])
    ours = [path for path in reached if path.suffix == ".cc" and build not in path.parents]
    if not ours:
        return True
    settings = [folder / ".clang-tidy" for folder in ours[0].parents if folder.is_relative_to(ROOT)]
    settings = [path for path in settings if path.exists()]
    flags = clang_flags(entry["command"])
    if "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE" in flags:
        flags += [
            f"-isystem{cuda / folder}" for folder in ("include", "targets/x86_64-linux/include")
        ]
    key = hashlib.sha256(version + " ".join([*flags, str(source)]).replace(str(ROOT), "").encode())
    for path in reached + settings:
        key.update(contents(path))
    stamp = cache / key.hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--config-file={settings[0]}", str(source), "--", *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--cuda", type=Path, required=True, help="the prefix of its headers")
    arguments = parser.parse_args()
    build: Path = arguments.build.resolve()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    commands: list[dict[str, str]] = json.loads((build / "compile_commands.json").read_text())
    commands = [entry for entry in commands if not entry["file"].endswith(".cu")]
    version = subprocess.check_output(["clang-tidy", "--version"])
    run = functools.partial(
        check, build=build, cache=arguments.cache, cuda=arguments.cuda, version=version
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(run, commands))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} batches are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
