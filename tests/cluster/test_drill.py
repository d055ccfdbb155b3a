import json

import pytest

from support.programs import run, set_flags


@pytest.mark.slow_except("live")
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
def test_a_drill_strikes_every_kind_of_fault_and_cleans_up(mode, tiny, tmp_path):
    flags = set_flags(
        [
            "resources.ranks=2",
            "train.steps=900",
            "checkpoint.every=170 steps",
            f"recovery.mode={mode}",
        ]
    )
    report = json.loads(
        run(
            "jobctl", "drill", tiny.file, *flags, "--state-dir", tmp_path / "state", "-o", "json"
        ).stdout
    )
    assert report["weights_match"]
    assert len(report["clean"]["weights_sha256"]) == 64
    assert 0 < report["with_faults"]["useful_share"] < report["clean"]["useful_share"] <= 1
    kinds = sorted(" ".join(fault["fault"].split()[:3])[:15] for fault in report["faults"])
    assert kinds == ["SIGKILL of rank", "SIGKILL of the", "SIGKILL of work", "SIGSTOP of rank"]
    harmful = [fault for fault in report["faults"] if "coordinator" not in fault["fault"]]
    assert all(fault["detect_seconds"] >= 0 and fault["restore_seconds"] > 0 for fault in harmful)
    assert any(fault["steps_redone"] > 0 for fault in harmful) == (mode == "checkpoint")
    assert list((tmp_path / "state").iterdir()) == []
