"""mT5-small's 300 million parameters, on two workers and real text."""

import math

import pytest

from support import mt5
from support.needs import shared_data
from support.programs import run

pytestmark = pytest.mark.slow


def test_two_workers_train_checkpoint_and_export(cluster, tmp_path):
    data = shared_data() / "instruct/xquad_10lang.jsonl"
    mt5.write_config_and_tokenizer(tmp_path / "model")
    (job_file := tmp_path / "job.yaml").write_text(f"""
        model: {{from: model, init: random}}
        data: {{train: "{data}", validation: 0.002}}
        train: {{steps: 5, batch_size: 4, warmup_steps: 0, learning_rate: 1e-3}}
        resources: {{ranks: 2}}
        checkpoint: {{every: 3 steps}}
    """)
    assert (
        '"layout": "prompt/response"' in run("muster-trainer", "inspect", data, "-o", "json").stdout
    )
    cluster.add_workers("a", "b")
    job = cluster.submit(job_file)
    status = cluster.finish(job, timeout="10m")

    assert (status["restarts"], status["checkpoint"]) == (0, {"step": 3})
    assert "300.2M parameters" in cluster.jobctl("logs", job).stdout
    first = cluster.losses(job)[0]
    assert abs(first - math.log(250112)) < 1.5
    assert status["result"]["validation_examples"] == 7
    assert status["result"]["validation_loss"] < first
    cluster.jobctl("export", job, tmp_path / "exported")
    assert (tmp_path / "exported/model.safetensors").stat().st_size > 4 * 300_176_768
