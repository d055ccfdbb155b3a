"""Full-size models on real text: logits, 20 steps and the export all agree with Transformers."""

import hashlib
import json

import pytest
import torch

from support import mt5
from support.needs import hub_file, shared_data
from support.programs import train, write_lines
from support.reference import Reference, assert_logits_close, muster_logits, probe, random_weights

pytestmark = pytest.mark.slow


def translation_rows():
    def lines(language):
        return (shared_data() / f"parallel/ntrex.{language}.txt").read_text().split("\n")

    english = lines("eng")
    return [
        {"source": f"to {language}: {english[number]}", "target": lines(language)[number]}
        for offset, language in enumerate(["deu", "fra", "spa", "rus", "hin", "zho-CN"])
        for number in range(offset * 15, offset * 15 + 15)
    ]


def mt5_stand_in(folder):
    """As Google's file is: one pickle in the legacy format, with matrices stored transposed."""
    mt5.write_config_and_tokenizer(folder)
    weights = random_weights(mt5.CONFIG)
    for name, value in weights.items():
        if ".block." in name and value.dim() == 2:
            weights[name] = value.t().contiguous().t()
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    return folder


@pytest.mark.parametrize(
    ("name", "tied"),
    [
        ("google/flan-t5-small", False),
        ("google-t5/t5-small", True),
        ("mt5 stand-in", False),
        ("google/mt5-small", False),
    ],
)
def test_agrees_with_transformers(name, tied, tmp_path):
    rows = translation_rows()
    if name == "mt5 stand-in":
        model = mt5_stand_in(tmp_path / "model")
    else:
        hub_file(name, always_served=name != "google/mt5-small")
        model = name
    write_lines(tmp_path / "rows.jsonl", rows)
    job = tmp_path / "job.yaml"
    settings = {"steps": 20, "batch_size": 4, "micro_batch_tokens": 150, "warmup_steps": 3}
    job.write_text(
        json.dumps(
            {
                "model": {"from": str(model), "dropout": 0},
                "data": {"train": "rows.jsonl", "max_source_tokens": 40, "max_target_tokens": 32},
                "train": {**settings, "learning_rate": 3e-4, "weight_decay": 0.01},
            }
        )
    )
    plan = probe("plan", job)
    logits = muster_logits(job, tmp_path)
    ours = train(job, tmp_path / "out")

    reference = Reference(model, rows, max_source=40, max_target=32)
    assert reference.is_tied() == tied
    assert_logits_close(logits, reference.logits(plan["steps"][0]))
    theirs = [row["loss"] for row in reference.train(plan["steps"], 3e-4, 3, weight_decay=0.01)]
    print(
        "largest relative difference in loss:",
        max(abs(a / b - 1) for a, b in zip(ours.losses, theirs, strict=True)),
    )
    assert len(theirs) == 20
    assert ours.losses[:5] == pytest.approx(theirs[:5], rel=1e-5)
    # With ReLU, rounding decides whether a unit near zero learns, and the difference then grows.
    # Transformers differs from itself by 3e-5 on T5-small, with its loss in fp32 and in float64.
    tolerance = 1e-3 if name == "google-t5/t5-small" else 1e-5
    assert ours.losses == pytest.approx(theirs, rel=tolerance)
    assert ours.result["validation_loss"] == pytest.approx(
        reference.loss(plan["validation"]), rel=tolerance
    )

    del reference
    exported = Reference(ours.model, rows, max_source=40, max_target=32)
    assert exported.is_tied() == tied
    assert exported.loss(plan["validation"]) == pytest.approx(
        ours.result["validation_loss"], rel=1e-5
    )
    with (ours.model / "model.safetensors").open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == ours.result["weights_sha256"]
