"""What the build for CUDA is made of, and what it asks of a simulated GPU."""

import json
import re

import pytest

from support import llama, mt5
from support.layouts import SETTINGS, Jobs
from support.programs import run, write_lines
from support.tiny import CONFIG, LETTERS

pytestmark = pytest.mark.slow

AMPERE = {"SIMULATED_GPU_MAJOR": "8"}
MEDIUM = {**CONFIG, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_heads": 8}
# Of a steady step on one rank, at mT5-small's shape: kernels launched, the host's waits for the
# stream that computes, collectives, megabytes sent, and the whole run's peak in megabytes.
BUDGETS = {
    "fp32": (1, (), (1480, 2, 0, 0, 6500)),
    "bf16-mixed": (1, ("train.precision=bf16-mixed",), (1660, 2, 0, 0, 6400)),
    "one micro-batch": (1, ("train.micro_batch_tokens=8192",), (760, 2, 0, 0, 6800)),
    "the sparse head": (1, ("train.head=sparse",), (1570, 5, 0, 0, 6550)),
    "host_optimizer": (1, ("parallel.host_optimizer=true",), (1560, 27, 0, 0, 4100)),
    "Adafactor": (1, ("train.optimizer=adafactor",), (2830, 382, 0, 0, 4100)),
    "replicas": (4, ("parallel.shard=none",), (760, 3, 24, 1050, 5800)),
    "shard: vocabulary": (4, ("parallel.shard=vocabulary",), (870, 14, 27, 280, 2420)),
    "shard: all": (4, ("parallel.shard=all",), (1950, 14, 153, 415, 1920)),
    "tensor: 2": (2, ("parallel.tensor=2",), (1630, 22, 205, 405, 3720)),
    "pipeline: 2": (2, ("parallel.pipeline=2",), (5750, 13, 20, 12, 3180)),
}


@pytest.mark.parametrize("story", BUDGETS)
def test_a_step_keeps_to_its_budget(story, gpu, tiny, tmp_path):
    ranks, settings, budget = BUDGETS[story]
    (tiny.model / "config.json").write_text(json.dumps(mt5.CONFIG))
    write_lines(tiny.data, [{"source": (LETTERS * 9)[:250], "target": (LETTERS * 3)[:68]}] * 16)
    settings += ("train.batch_size=16", "data.validation=0")
    short, long = (
        gpu.train(
            tiny.file,
            tmp_path / str(steps),
            *settings,
            f"train.steps={steps}",
            ranks=ranks,
            **AMPERE,
        ).counts
        for steps in (2, 4)
    )
    step = {key: (long[key] - short[key]) / 2 for key in long}
    found = (step["launches"], step["waits"], step["collectives"], step["bytes_sent"] / 1e6)
    found += (long["peak_bytes"] / 1e6,)
    print(story, "takes", *(f"{each:.0f}" for each in found))
    assert found[0] > 0
    assert all(own <= most for own, most in zip(found, budget, strict=True)), found


def test_the_best_weights_need_no_more_memory_than_the_last(gpu, tiny, tmp_path):
    (tiny.model / "config.json").write_text(json.dumps(MEDIUM))
    settings = ("train.steps=3", "validation.every=1 step", "data.test=validation")
    settings += ("generation.max_tokens=2",)
    last = gpu.train(tiny.file, tmp_path / "last", *settings, "validation.keep=last")
    room = {"SIMULATED_GPU_MEMORY": str(last.counts["peak_bytes"])}
    best = gpu.train(tiny.file, tmp_path / "best", *settings, "validation.keep=best", **room)
    assert (last.result["step"], best.result["step"]) == (3, 1)


def test_a_save_downloads_the_state_and_no_more(gpu, tiny, tmp_path):
    (tiny.model / "config.json").write_text(json.dumps(MEDIUM))
    settings = ("train.steps=2", "data.validation=0")
    none, one = (
        gpu.train(tiny.file, tmp_path / str(steps), *settings, f"checkpoint.every={steps} steps")
        for steps in (9, 1)
    )
    downloaded = one.counts["bytes_downloaded"] - none.counts["bytes_downloaded"]
    # The gradients are a quarter of `state_bytes`, and aren't saved.
    assert downloaded == pytest.approx(0.75 * one.result["state_bytes"], rel=0.01)


@pytest.mark.parametrize(
    ("family", "layout", "settings"),
    [
        ("t5", "{shard: none}", ["train.optimizer=adafactor", "train.send_gradients=bf16"]),
        ("mt5", "{shard: vocabulary}", ["train.precision=bf16", "profile.steps=2-3"]),
        ("llama", "{shard: optimizer}", ["train.precision=bf16-mixed", "validation.keep=best"]),
        ("mistral", "{shard: all}", ["model.lora.rank=3", "train.activation_checkpointing=true"]),
        ("llama", "{tensor: 2}", ["model.lora={rank: 3, base: nf4}", "train.head=sparse"]),
        ("mt5", "{shard: vocabulary, host_optimizer: true}", ["train.head=sparse"]),
        ("llama", "{tensor: 2}", ["model.swap_tokenizer.vocab_size=333"]),
        ("mistral", "{pipeline: 2}", ["generation.beams=1", "generation.temperature=0.8"]),
        ("mt5", "{pipeline: 2}", ["train.precision=fp16-mixed", "model.trim_vocabulary=true"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_each_feature_waits_for_what_it_uses(family, layout, settings, gpu, tmp_path_factory):
    file = Jobs(tmp_path_factory.mktemp).file(family)
    settings = (*SETTINGS, *settings, f"parallel={layout}", "checkpoint.every=8 steps")
    output = tmp_path_factory.mktemp("run") / "out"
    first = gpu.train(file, output, *settings, ranks=2, **AMPERE)
    (output / "result.json").unlink()
    resumed = gpu.train(file, output, *settings, ranks=2, **AMPERE)
    assert resumed.result["weights_sha256"] == first.result["weights_sha256"]
    assert 0 < resumed.counts["launches"] < first.counts["launches"]


def test_a_p100_is_refused_bf16(gpu, tmp_path):
    file = llama.write_job(tmp_path, llama.write_model(tmp_path / "model"), llama.pairs())
    flags = ["--output", tmp_path / "out", "--set", "train.precision=bf16"]
    result = run(gpu.programs / "muster-trainer", "run", file, *flags, check=False)
    assert (result.returncode, "has no bfloat16" in result.stderr) == (2, True)


def test_a_p100_is_told_that_fp16_gains_nothing(gpu, tiny, tmp_path):
    for name, card in (("pascal", {}), ("ampere", AMPERE)):
        gpu.train(tiny.file, tmp_path / name, "train.precision=fp16-mixed", "train.steps=3", **card)
        assert ("gains no speed" in (tmp_path / f"{name}-0.log").read_text()) == (name == "pascal")


def test_no_card_may_fuse_the_products_of_an_update(gpu):
    """An instruction that names its rounding is one that NVIDIA's assembler must leave alone."""
    trainer = gpu.build / "bin/muster-trainer"
    kernels = run(gpu.toolchain / "bin/cuobjdump", "--dump-ptx", trainer).stdout.split(".entry ")
    updates = [code for code in kernels if re.match(r"\w*(AdamW|Adafactor|Squares)", code)]
    assert len(updates) == 5
    assert [re.findall(r"\b(?:fma\.rn|mul|add|sub)\.f(?:32|64)", code) for code in updates] == [
        []
    ] * 5
    assert "sm_60" in run(gpu.toolchain / "bin/cuobjdump", "--list-elf", trainer).stdout


def test_nccl_is_the_release_that_libtorch_was_built_with(gpu):
    def package(name):
        [file] = (gpu.toolchain / "conda-meta").glob(f"{name}-[0-9]*.json")
        return json.loads(file.read_text())

    [needed] = [each for each in package("libtorch")["depends"] if each.startswith("nccl ")]
    assert needed.startswith(f"nccl >={package('nccl')['version']},")
