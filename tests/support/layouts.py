"""Small jobs that no layout divides evenly, and their results on one rank of the CPU."""

import functools

import pytest
from safetensors.torch import load_file

from support.families import write_job
from support.programs import BIN, train, train_on_ranks

# Replicas get different numbers of micro-batches, and of test batches, and sometimes none.
SETTINGS = (
    "train.micro_batch_tokens=70",
    "train.weight_decay=0.1",
    "validation.every=7 steps",
    "data.test=validation",
    "generation.batch_size=2",
    "generation.max_tokens=8",
    "generation.beams=2",
)


class Jobs:
    def __init__(self, make_folder, programs=BIN):
        """`programs` run the divided jobs."""
        self.programs = programs
        self.make_folder = make_folder
        self.file = functools.cache(self.write)
        self.alone = functools.cache(self.train_alone)

    def write(self, family):
        return write_job(family, self.make_folder(family.replace(" ", "-")))

    def train_alone(self, family, *settings):
        return train(self.file(family), self.make_folder("alone") / "out", *settings)

    def divided(self, family, layout, ranks, *settings):
        output = self.make_folder("divided") / "out"
        return train_on_ranks(
            self.file(family),
            output,
            *settings,
            f"parallel={layout}",
            ranks=ranks,
            programs=self.programs,
        )

    def compare(self, family, layout, ranks, *settings, tolerance=1e-4):
        alone = self.alone(family, *settings)
        divided = self.divided(family, layout, ranks, *settings)
        assert_same_training(divided, alone, tolerance)
        return divided, alone


def is_idle(name):
    """With no rotary positions, a bias on the keys adds the same to all of a query's scores. Its
    gradient is only rounding, which AdamW makes as large as any other."""
    return name.endswith("k_proj.bias") and name.startswith(("model.encoder", "model.decoder"))


def weights_of(trained):
    [file] = trained.model.glob("*.safetensors")
    return load_file(file)


def assert_same_training(divided, alone, tolerance=1e-4):
    assert len(alone.losses) == 20
    errors = [abs(a / b - 1) for a, b in zip(divided.losses, alone.losses, strict=True)]
    print(f"largest relative difference in the loss: {max(errors):.1e}")
    assert max(errors) <= tolerance
    for ours, theirs in zip(divided.metrics, alone.metrics, strict=True):
        assert ours.keys() == theirs.keys()
        assert ours["tokens"] == theirs["tokens"]
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=10 * tolerance)
        assert ours.get("validation_loss") == pytest.approx(
            theirs.get("validation_loss"), rel=tolerance
        )
    for key in ("validation_loss", "validation_examples", "step"):
        assert divided.result[key] == pytest.approx(alone.result[key], rel=tolerance)
    if alone.result["test"] and divided.predictions == alone.predictions:
        expected = pytest.approx(alone.log_probabilities, rel=10 * tolerance)
        assert divided.log_probabilities == expected
    ours, theirs = weights_of(divided), weights_of(alone)
    assert ours.keys() == theirs.keys()
    for name, weight in theirs.items():
        if is_idle(name):
            continue
        assert (ours[name] - weight).float().norm() <= 10 * tolerance * weight.float().norm(), name
