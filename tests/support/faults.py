"""Faults for real processes: those of tests/unit/faults.cc, and small disks."""

import contextlib
import shutil

from support.needs import root_tool
from support.programs import BIN, run


def with_faults(folder):
    """The environment for them. A file in `folder` makes mmap fail for files of its name."""
    folder.mkdir(exist_ok=True)
    return {"LD_PRELOAD": str(BIN.parent / "tests/libfaults.so"), "MUSTER_FAULTS": str(folder)}


@contextlib.contextmanager
def small_disk(folder, megabytes):
    folder.mkdir(parents=True)
    run(root_tool("mount"), "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder)
    try:
        yield folder
    finally:
        run(root_tool("umount"), "--lazy", folder)


def fill(folder, leaving):
    """Returns the file that takes up the room."""
    filler = folder / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(folder).free - leaving))
    return filler
