"""train.head: sparse, against the same approximation written with PyTorch's autograd."""

import pytest
import torch
from safetensors.torch import load_file

from support import llama
from support.cluster import Cluster
from support.programs import train, train_on_ranks
from support.reference import probe

SPARSE = "train.head=sparse"


def approximated(logits, labels, smoothing):
    """The gradient that stands in for that of the summed loss."""
    probabilities = logits.detach().double().softmax(1)
    wanted = torch.nn.functional.one_hot(labels, logits.size(1))
    kept = (probabilities > 2**-18) | wanted.bool()
    dropped = probabilities.where(~kept, 0)
    rest = torch.outer(dropped.sum(1), dropped.sum(0)) / dropped.sum()
    smoothed = (1 - smoothing) * wanted + smoothing / logits.size(1)
    return probabilities.where(kept, 0) + rest - smoothed, kept.double().mean().item()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return llama.write_peaked_job(tmp_path_factory.mktemp("peaked"))


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_step_has_the_gradient_that_the_manual_describes(smoothing, job, tmp_path):
    # With so large an epsilon and no clipping, AdamW's first update is the gradient.
    settings = (SPARSE, "train.steps=1", "train.warmup_steps=0", "train.clip_norm=0")
    settings += ("train.learning_rate=1", "train.epsilon=1", f"train.label_smoothing={smoothing}")
    ours = train(job, tmp_path / "out", *settings)
    reference = llama.CausalReference(job.parent / "model")
    [ids] = probe("plan", job, overrides=settings)["steps"]
    examples = [reference.document(llama.documents()[id]["text"]) for id in ids]
    logits = torch.cat([reference.logits(*each) for each in examples])
    labels = torch.tensor([token for _, target in examples for token in target])
    gradient, share = approximated(logits, labels, smoothing)
    logits.backward(gradient.float() / len(labels))

    assert ours.metrics[0]["head_kept"] == pytest.approx(share, rel=1e-2)
    assert share < 0.05
    found = load_file(ours.model / "model.safetensors")
    for name, weight in reference.model.named_parameters():
        expected = weight.grad / (weight.grad.abs() + 1)
        assert torch.allclose(weight - found[name], expected, rtol=1e-3, atol=2e-5), name


@pytest.mark.parametrize(
    ("ranks", "settings", "tolerance"),
    [
        (1, ["train.label_smoothing=0.1", "train.micro_batch_tokens=40"], 1e-3),
        (1, ["model.lora.rank=2"], 1e-3),
        (1, ["train.precision=bf16"], 3e-2),
        (3, ["parallel={shard: vocabulary}", "train.label_smoothing=0.1"], 1e-3),
        (2, ["parallel={pipeline: 2}"], 1e-3),
    ],
)
def test_it_trains_as_the_exact_head_does(ranks, settings, tolerance, job, tmp_path):
    exact, sparse = (
        train_on_ranks(job, tmp_path / head, *settings, f"train.head={head}", ranks=ranks)
        for head in ("exact", "sparse")
    )
    assert sparse.losses == pytest.approx(exact.losses, rel=tolerance)
    assert sparse.result["weights_sha256"] != exact.result["weights_sha256"]
    assert all(0 < row["head_kept"] < 0.1 for row in sparse.metrics)
    assert "head_kept" not in exact.metrics[0]


def test_a_flat_softmax_gets_the_exact_gradient(tiny, tmp_path):
    exact = train(tiny.file, tmp_path / "exact")
    sparse = train(tiny.file, tmp_path / "sparse", SPARSE)
    assert min(row["head_kept"] for row in sparse.metrics) > 0.3
    assert sparse.result["weights_sha256"] == exact.result["weights_sha256"]


def test_threads_change_no_bit(job, tmp_path):
    one, three = (
        train(
            job,
            tmp_path / count,
            SPARSE,
            "train.precision=bf16-mixed",
            env={"OMP_NUM_THREADS": count},
        )
        for count in "13"
    )
    assert one.result["weights_sha256"] == three.result["weights_sha256"]


def test_a_killed_rank_changes_no_bit(job, tmp_path):
    settings = (SPARSE, "resources.ranks=2", "parallel.shard=vocabulary", "train.steps=150")
    settings += ("checkpoint.every=20 steps", "model.lora={rank: 2, base: nf4}")
    settings += ("train.embeddings_only_steps=1", "train.learning_rate=1e-4")
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers("a", "b")
        clean = cluster.finish(cluster.submit(job, *settings))
        hurt = cluster.submit(job, *settings)
        cluster.await_checkpoint(hurt)
        cluster.kill("a")
        cluster.add_workers("c")
        status = cluster.finish(hurt)
        assert (status["result"], status["restarts"]) == (clean["result"], 1)
        assert 0 < cluster.json("metrics", hurt)[-1]["head_kept"] < 0.1
