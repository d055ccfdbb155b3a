"""Holds #include lines to the layers: a folder may include only the folders that it links.

A folder is one with a CMakeLists.txt, together with its subfolders that have none.
"""

import graphlib
import re
import sys
from pathlib import Path

PROGRAMS = ("coordinator", "jobctl", "worker")
# These need no library of ours, so the code that builds with PyTorch alone can share them.
UNLINKED = {
    "common/base/error.h",
    "common/job/choices.h",
    "common/job/parallelism.h",
    "common/models/activation.h",
    "common/models/transformer_spec.h",
    "common/base/hash.h",
    "worker/trainer/kernels/vectorize.h",
    "worker/trainer/parallel/rendezvous.h",
}


def links_by_folder(root: Path) -> dict[Path, set[Path]]:
    texts = {
        file.parent.relative_to(root): file.read_text()
        for top in ("common", "proto", *PROGRAMS)
        for file in (root / top).rglob("CMakeLists.txt")
    }
    homes = {
        target: folder
        for folder, text in texts.items()
        for target in re.findall(r"_library\(([\w-]+)", text)
    }
    return {
        folder: {homes[word] for word in re.findall(r"[\w-]+", text) if word in homes} - {folder}
        for folder, text in texts.items()
    }


def faults(root: Path) -> list[str]:
    links = links_by_folder(root)
    reached: dict[Path, set[Path]] = {}
    try:
        for folder in graphlib.TopologicalSorter(links).static_order():
            reached[folder] = {folder}.union(*(reached[other] for other in links[folder]))
    except graphlib.CycleError as error:
        return [f"these folders link each other: {', '.join(map(str, error.args[1]))}"]
    found = [
        f"{folder} links {other}; move what they share to common/"
        for folder, others in links.items()
        for other in others
        if other.parts[0] in PROGRAMS and other.parts[0] != folder.parts[0]
    ]

    def home(path: Path) -> Path | None:
        return next((folder for folder in path.parents if folder in links), None)

    for top in ("common", *PROGRAMS):
        for file in sorted((root / top).rglob("*")):
            own = home(file.relative_to(root))
            if own is None or file.suffix not in (".cc", ".cu", ".h"):
                continue
            for name in re.findall(r'^#include "([^"]+)"', file.read_text(), re.MULTILINE):
                if home(Path(name)) not in {None, *reached[own]} and name not in UNLINKED:
                    found.append(
                        f"{file.relative_to(root)} includes {name}, whose folder "
                        f"{own}/CMakeLists.txt doesn't link"
                    )
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
