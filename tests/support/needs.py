"""What some tests need from outside the checkout. Each skips, with the reason, if it is absent."""

import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.programs import ROOT, run


def unavailable(reason):
    if os.environ.get("MUSTER_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_data():
    folder = Path(os.environ.get("MUSTER_TEST_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        unavailable(f"needs the multilingual data sets in {folder}")
    return folder


def tool(name):
    if not (path := shutil.which(name)):
        unavailable(f"needs the program {name}")
    return path


def root_tool(name):
    """The path of a program that only root can use."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if os.geteuid() != 0 or not path:
        unavailable(f"needs root and the program {name}")
    return path


def _unpack(packages, folder):
    """Returns apt's complaint, if it has one."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        state = Path(scratch)
        for name in ("lists/partial", "archives/partial", "root/usr"):
            (state / name).mkdir(parents=True)
        (state / "status").touch()
        # With a state of its own, apt needs no root, and takes nothing to be installed already.
        apt = [tool("apt-get"), "--yes", "--no-install-recommends", f"-oDir::Cache={state}"]
        apt += [f"-oDir::State::{name}={state}/{name}" for name in ("lists", "status")]
        for command in (["update"], ["install", "--download-only", *packages]):
            if (result := run(*apt, *command, check=False)).returncode != 0:
                return result.stderr.strip().rpartition("\n")[2] or "apt-get failed"
        for name in ("bin", "sbin", "lib", "lib64"):
            (state / "root/usr" / name).mkdir()
            (state / "root" / name).symlink_to(f"usr/{name}")
        script = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink'
        for package in state.glob("archives/*.deb"):
            run(tool("bash"), "-o", "pipefail", "-c", script, "-", package, cwd=state / "root")
        (state / "root").rename(folder)
    return None


def debian(*packages):
    """A root folder with these packages and all that they depend on.

    They are unpacked and not installed, since installing them would start their services.
    """
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("MUSTER_CACHE") or caches / "muster") / "debian"
    cache.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(f"{packages}{Path('/etc/os-release').read_text()}".encode()).hexdigest()
    folder = cache / f"{packages[0]}-{key[:12]}"
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists() and (complaint := _unpack(packages, folder)):
            unavailable(f"needs Debian's packages {', '.join(packages)} ({complaint})")
    return folder


@functools.cache
def _download(model, name):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:
        return f"can't fetch {model} from the Hub ({type(error).__name__})"


def hub_file(model, name="config.json", always_served=True):
    outcome = _download(model, name)
    if isinstance(outcome, str):
        (unavailable if always_served else pytest.skip)(outcome)
    return outcome
