"""The optional trades and the profile, through a worker's death."""

import json

import pytest

from support.programs import write_lines
from support.tiny import CONFIG, rows

SETTINGS = (
    "resources.ranks=2",
    "train.steps=300",
    "checkpoint.every=25 steps",
    "validation.examples=0",
    "profile.steps=2-3",
)
TRADES = (
    "train.optimizer=adafactor",
    "train.precision=fp16-mixed",
    "train.send_gradients=bf16",
    "train.activation_checkpointing=true",
    "model.trim_vocabulary=true",
)


@pytest.mark.slow_except("every trade-live")
@pytest.mark.parametrize("mode", ["live", "checkpoint"])
@pytest.mark.parametrize("trades", [TRADES, ()], ids=["every trade", "rare tokens"])
def test_same_weights_and_one_trace(trades, mode, cluster, tiny, tmp_path):
    # Each rare letter is in one example, so its row has moments but seldom a gradient.
    common = [
        {key: text.encode("ascii", "ignore").decode() + "a" for key, text in row.items()}
        for row in rows(400)
    ]
    write_lines(tiny.data, common + [{"source": letter, "target": "a"} for letter in "ñжα字"])
    settings = (*SETTINGS, *trades, f"recovery.mode={mode}")
    cluster.add_workers("a", "b")
    clean = cluster.finish(cluster.submit(tiny.file, *settings))
    job = cluster.submit(tiny.file, *settings)
    cluster.await_checkpoint(job, 50)
    cluster.kill(cluster.status(job)["ranks"][0]["node"])
    cluster.add_workers("c")
    status = cluster.finish(job)
    assert (status["result"], status["restarts"]) == (clean["result"], 1)

    cluster.jobctl("export", job, tmp_path / "final")
    events = json.loads((tmp_path / "final/trace.json").read_text())["traceEvents"]
    assert {each["args"]["name"] for each in events if each["ph"] == "M"} == {"rank 0", "rank 1"}
    steps = sorted(
        (each["args"]["step"], each["pid"], each["ts"], each["ts"] + each["dur"])
        for each in events
        if each["name"] == "step"
    )
    assert [step[:2] for step in steps] == [(2, 1), (2, 2), (3, 1), (3, 2)]
    assert steps[0][2] < steps[3][3]
    assert {"data", "forward", "head", "backward", "peers", "optimizer"} <= {
        each["name"] for each in events
    }

    cluster.jobctl("export", job, tmp_path / "earlier", "--step", status["checkpoint"]["step"])
    for name in ("config.json", "tokenizer.json"):
        assert (tmp_path / "earlier" / name).read_text() == (tmp_path / "final" / name).read_text()
    size = json.loads((tmp_path / "final/config.json").read_text())["vocab_size"]
    pieces = json.loads((tmp_path / "final/tokenizer.json").read_text())["model"]["vocab"]
    assert size == (len(pieces) if trades else CONFIG["vocab_size"])
    assert ("é" in dict(pieces)) == (not trades)
