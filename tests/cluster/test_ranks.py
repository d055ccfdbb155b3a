"""The number of ranks changes nothing but the order of additions."""

import pytest

from support.programs import train, write_lines
from support.tiny import rows


@pytest.mark.slow_except("sparse embedding")
@pytest.mark.parametrize("model_type", ["mt5", "t5"], ids=["sparse embedding", "tied embedding"])
def test_one_two_and_three_ranks_agree_with_dropout_on(model_type, cluster, tiny, tmp_path):
    config = tiny.model / "config.json"
    config.write_text(config.read_text().replace('"mt5"', f'"{model_type}"'))
    cluster.add_workers("a", "b", "c")
    # Each also packs its examples differently.
    jobs = [
        cluster.submit(tiny.file, f"resources.ranks={ranks}", f"train.micro_batch_tokens={tokens}")
        for ranks, tokens in ((1, 1024), (2, 60), (3, 1))
    ]
    results = [cluster.finish(job)["result"] for job in jobs]
    one = cluster.losses(jobs[0])
    assert len(one) == 20
    for job, result in zip(jobs[1:], results[1:], strict=True):
        assert cluster.losses(job) == pytest.approx(one, rel=1e-4)
        assert result["validation_loss"] == pytest.approx(results[0]["validation_loss"], rel=1e-4)
        assert result["validation_examples"] == 10
    without_dropout = train(tiny.file, tmp_path / "out", "model.dropout=0")
    assert without_dropout.losses != pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize("validation_examples", [1, 7])
def test_three_examples_on_four_ranks(validation_examples, cluster, tiny, tmp_path):
    write_lines(tiny.data, rows(3))
    write_lines(tiny.folder / "held-out.jsonl", rows(validation_examples, seed=1))
    settings = ("data.validation=held-out.jsonl", "train.epochs=4")
    cluster.add_workers("a", "b", slots=2)
    job = cluster.submit(tiny.file, *settings, "resources.ranks=4")
    result = cluster.finish(job)["result"]
    alone = train(tiny.file, tmp_path / "out", *settings)
    assert result["validation_examples"] == validation_examples
    assert result["validation_loss"] == pytest.approx(alone.result["validation_loss"], rel=1e-5)
    assert cluster.losses(job) == pytest.approx(alone.losses, rel=1e-4)


def test_torchrun_and_the_cluster_give_the_same_bits(cluster, tiny, tmp_path):
    cluster.add_workers("a", "b")
    job = cluster.submit(tiny.file, "resources.ranks=2")
    under_torchrun = train(tiny.file, tmp_path / "out", ranks=2, env={"OMP_NUM_THREADS": "1"})
    assert cluster.finish(job)["result"] == under_torchrun.result
    assert cluster.losses(job) == under_torchrun.losses
