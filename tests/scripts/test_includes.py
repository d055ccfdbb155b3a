"""The lint that holds each folder to the layers below it."""

import sys

import pytest

from support.programs import ROOT, run

LIBRARIES = {"common/low": "", "common/high": "low", "jobctl": "high", "worker/agent": "low"}


def lint(root, links, file=None, included=None):
    for folder, others in {**LIBRARIES, **links}.items():
        (root / folder / "inner").mkdir(parents=True)
        name = folder.split("/")[-1]
        (root / folder / "CMakeLists.txt").write_text(f"muster_library({name} LINKS {others})")
    if file:
        (root / file).write_text(f'#include "{included}"\n')
    return run(sys.executable, ROOT / "scripts/lib/includes.py", root, check=False)


def test_a_folder_may_include_what_it_links_through_another(tmp_path):
    assert lint(tmp_path, {}, "jobctl/inner/a.cc", "common/low/inner/b.h").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({}, "common/low/inner/a.h", "common/high/b.h"), "a.h includes common/high/b.h"),
        (({"common/low": "high"},), "link each other"),
        (({"jobctl": "agent"},), "jobctl links worker/agent"),
    ],
)
def test_what_goes_against_the_layers_is_named(arguments, message, tmp_path):
    result = lint(tmp_path, *arguments)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
