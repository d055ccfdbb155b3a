"""`muster-trainer run`, with no cluster."""

import json
import subprocess

import pytest

from support.programs import BIN, flip_byte, run, set_flags, train, wait_until

LONG = ("train.steps=300", "checkpoint.every=20 steps", "validation.examples=0")


def manifests(output):
    return sorted(output.glob("checkpoints/*/manifest.json"))


@pytest.mark.slow_except("shard")
@pytest.mark.parametrize("damage", [None, "shard", "manifest"])
def test_a_killed_run_resumes_to_the_same_weights(damage, tiny, tmp_path):
    clean = train(tiny.file, tmp_path / "clean", *LONG)
    assert len(manifests(tmp_path / "clean")) == 2
    output = tmp_path / "out"
    arguments = ["run", tiny.file, "--output", output, *set_flags(LONG)]
    with subprocess.Popen([BIN / "muster-trainer", *arguments]) as process:
        wait_until(
            lambda: len(list(output.glob("checkpoints/*/manifest.json"))) >= 2, "it has saved twice"
        )
        process.kill()
    assert not (output / "result.json").exists()
    *_, earlier, latest = manifests(output)
    if damage == "shard":
        flip_byte(latest.parent / json.loads(latest.read_text())["shards"][0]["sha256"])
    elif damage == "manifest":
        latest.write_text(latest.read_text()[:50])
    step = json.loads((earlier if damage else latest).read_text())["loop"]["step"]

    assert f"loaded the checkpoint of step {step}\n" in run("muster-trainer", *arguments).stderr
    resumed = train(tiny.file, output, *LONG)
    assert (resumed.result, resumed.losses) == (clean.result, clean.losses)


def test_a_checkpoint_of_three_ranks_resumes_alone(tiny, tmp_path):
    settings = ("train.steps=30", "checkpoint.every=16 steps")
    together = train(tiny.file, tmp_path / "out", *settings, ranks=3)
    (tmp_path / "out/result.json").unlink()
    alone = train(tiny.file, tmp_path / "out", *settings)
    assert [row["ranks"] for row in alone.metrics] == [3] * 16 + [1] * 14
    assert alone.losses == pytest.approx(together.losses, rel=1e-4)


def test_a_checkpoint_from_a_newer_release_is_refused_and_kept(tiny, tmp_path):
    train(tiny.file, tmp_path / "out", "checkpoint.every=15 steps")
    (tmp_path / "out/result.json").unlink()
    [manifest] = manifests(tmp_path / "out")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 99}))
    result = run("muster-trainer", "run", tiny.file, "--output", tmp_path / "out", check=False)
    assert "has format 99" in result.stderr
    assert manifest.exists()


def test_other_work_in_the_folder_is_never_overwritten(tiny, tmp_path):
    def refusal(output, *overrides):
        result = run(
            "muster-trainer",
            "run",
            tiny.file,
            "--output",
            output,
            *set_flags(overrides),
            check=False,
        )
        assert result.returncode == 1
        return result.stderr

    train(tiny.file, tmp_path / "out")
    assert "train.seed differs" in refusal(tmp_path / "out", "train.seed=1")
    assert "differs" in refusal(tmp_path / "out", "model.dropout=0")
    assert "no run recorded" in refusal(tiny.folder)  # Its model/ is the input.
    tiny.data.write_text(tiny.data.read_text() + '{"source": "a", "target": "b"}\n')
    assert "inputs.train.0 differs" in refusal(tmp_path / "out")


def test_a_budget_and_checkpoints_in_tokens(tiny, tmp_path):
    trained = train(tiny.file, tmp_path / "out", "train.tokens=5k", "checkpoint.every=2k tokens")
    tokens = [row["tokens"] for row in trained.metrics]
    assert sum(tokens[:-1]) < 5000 <= sum(tokens)
    steps = [json.loads(path.read_text())["loop"]["step"] for path in manifests(tmp_path / "out")]
    for step, mark in zip(steps, (2000, 4000), strict=True):
        assert sum(tokens[: step - 1]) < mark <= sum(tokens[:step])


def test_an_export_is_a_model_to_start_from(tiny, tmp_path):
    first = train(tiny.file, tmp_path / "first", "train.steps=100")
    assert sum(first.losses[-10:]) < 0.9 * sum(first.losses[:10])
    again = (f"model.from={first.model}", "model.init=pretrained", "train.learning_rate=0")
    second = train(tiny.file, tmp_path / "second", *again)
    for key in ("weights_sha256", "validation_loss"):
        assert second.result[key] == first.result[key]
