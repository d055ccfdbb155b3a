"""On the strict device, and on a real GPU if there is one, the trainer gives the CPU's numbers."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import llama
from support.cluster import Cluster
from support.demo import assert_learned_dates, run_demo
from support.families import FAMILIES
from support.gpus import Device
from support.layouts import SETTINGS, Jobs, assert_same_training
from support.programs import ROOT, run, train_on_ranks

SAMPLING = ("generation.beams=1", "generation.temperature=0.8", "generation.top_p=0.9")
BEST = ("validation.every=4 steps", "validation.keep=best")
RISING = ("data.max_examples=5", "train.learning_rate=0.01")
NEW_LANGUAGE = ("model.add_languages={niv_Cyrl: ru}", "data.target_language=niv_Cyrl")
AT_ONCE = ("train.micro_batch_tokens=4096",)
# The families, keys and precisions are spread over the layouts, so that each is run at least once.
STORIES = {
    "one rank": ("mt5", "{shard: none}", 1, *SETTINGS),
    "replicas, Adafactor": ("t5", "{shard: none}", 2, *SETTINGS, "train.optimizer=adafactor"),
    "vocabulary, sampling": ("mt5", "{shard: vocabulary}", 2, *SETTINGS, *SAMPLING),
    "optimizer on the host, the best weights": (
        *("llama", "{shard: optimizer, host_optimizer: true}", 2),
        *(*SETTINGS, *AT_ONCE, *BEST, *RISING),
    ),
    "all, LoRA": ("mistral", "{shard: all}", 2, *SETTINGS, *AT_ONCE, "model.lora.rank=3"),
    "tensor, LoRA on NF4": (
        "mistral",
        "{tensor: 2}",
        2,
        *SETTINGS,
        "model.lora={rank: 3, base: nf4}",
    ),
    "tensor, a new tokenizer": ("llama", "{tensor: 2}", 2, "model.swap_tokenizer.vocab_size=333"),
    "NLLB, a new language": ("nllb", "{shard: vocabulary}", 2, *SETTINGS, *NEW_LANGUAGE),
    "BART, tensor": ("bart", "{tensor: 2}", 2, *SETTINGS, "generation.repetition_penalty=1.2"),
    "Gemma 2, LoRA's dropout": (
        "gemma2",
        "{shard: none}",
        1,
        *SETTINGS,
        "model.lora={rank: 2, dropout: 0.1}",
    ),
    "smoothed labels, validation by a score": (
        *("mt5", "{shard: vocabulary}", 2, *SETTINGS),
        *("train.label_smoothing=0.1", "validation.metric=chrf++", "validation.keep=last"),
    ),
    "pipeline": ("mt5", "{pipeline: 3}", 3, *SETTINGS, "train.activation_checkpointing=true"),
}


@pytest.fixture(scope="module")
def jobs(device, tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp, device.programs)


def log_of(trained):
    return trained.folder.with_name("out-0.log").read_text()


@pytest.mark.parametrize("story", STORIES)
def test_training_and_generation(story, jobs, device):
    on_device, on_cpu = jobs.compare(*STORIES[story])
    assert f"parameters on {device.kind}:0" in log_of(on_device)
    if on_cpu.result.get("test"):
        assert on_device.predictions == on_cpu.predictions
    assert (on_cpu.result["step"] < 20) == ("best" in story)


@pytest.mark.slow_except("strict-mt5")
@pytest.mark.parametrize("family", ["mt5", "mbart", "gemma2"])
def test_any_number_of_cards_gives_one_hash(family, jobs):
    settings = (*SETTINGS, "train.micro_batch_tokens=150", "train.reproducible=anywhere")
    one, _ = jobs.compare(family, "{shard: none}", 1, *settings)
    for layout, ranks in (("{shard: none}", 2), ("{shard: vocabulary}", 3)):
        several = jobs.divided(family, layout, ranks, *settings)
        assert several.result["weights_sha256"] == one.result["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family, jobs):
    on_device, on_cpu = jobs.compare(family, "{pipeline: 2}", 2, *SETTINGS)
    assert on_device.predictions == on_cpu.predictions


@pytest.mark.parametrize("precision", ["bf16", "bf16-mixed", "fp16-mixed"])
def test_sixteen_bits(precision, jobs):
    settings = (f"train.precision={precision}", "train.send_gradients=bf16")
    jobs.compare("mistral", "{shard: none}", 2, *settings, tolerance=1e-2)


@pytest.mark.slow_except("strict-gemma3", "strict-nllb")
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_with_bfloat16_between_its_products(family, jobs):
    settings = (*SETTINGS, "train.precision=bf16-mixed", "model.dropout=0")
    jobs.compare(family, "{shard: none}", 1, *settings, tolerance=2e-2)


def test_lora_in_bfloat16(jobs):
    settings = (*SETTINGS, "train.precision=bf16-mixed", "model.lora={rank: 2, dropout: 0.1}")
    jobs.compare("qwen3", "{shard: none}", 1, *settings, tolerance=5e-2)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 3e-2)])
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_sparse_head(ranks, precision, tolerance, device, tmp_path):
    job = llama.write_peaked_job(tmp_path, sharpness=40)
    settings = (f"train.precision={precision}", "parallel.shard=vocabulary", "train.steps=6")
    exact, sparse = (
        train_on_ranks(
            job,
            tmp_path / head,
            *settings,
            f"train.head={head}",
            ranks=ranks,
            programs=device.programs,
        )
        for head in ("exact", "sparse")
    )
    assert sparse.losses == pytest.approx(exact.losses, rel=tolerance)
    assert sparse.result["weights_sha256"] != exact.result["weights_sha256"]


def test_int8_is_left_to_cpus_with_a_warning(jobs):
    plain, asked = (
        jobs.divided("mt5", "{shard: none}", 1, *SETTINGS, *extra)
        for extra in ([], ["generation.precision=int8"])
    )
    assert asked.predictions == plain.predictions
    assert "int8 is for CPUs" in log_of(asked)


def test_tf32_and_gradients_in_eight_bits(jobs):
    settings = ("train.precision=tf32", "train.send_gradients=int8")
    ours = jobs.divided("mt5", "{shard: optimizer}", 2, *settings)
    assert ours.losses == pytest.approx(jobs.alone("mt5").losses, rel=2e-2)


def test_weights_that_arrive_during_a_step_are_the_ones_that_get_rounded(jobs):
    settings = (*SETTINGS, "train.precision=fp16-mixed")
    gathered = jobs.divided("mistral", "{shard: optimizer}", 2, *settings)
    held = jobs.divided("mistral", "{shard: vocabulary}", 2, *settings)
    assert gathered.losses == pytest.approx(held.losses, rel=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("fp32", 1e-4), ("bf16", 1e-2), ("bf16-mixed", 1e-2), ("fp16-mixed", 1e-2)],
)
@pytest.mark.parametrize(
    "layout",
    [
        "{shard: vocabulary, pipeline: 2}",
        "{shard: optimizer, host_optimizer: true, tensor: 2}",
        "{shard: all}",
    ],
)
def test_each_layout_in_each_precision(layout, precision, tolerance, jobs):
    jobs.compare(
        "mistral", layout, 4, *SETTINGS, f"train.precision={precision}", tolerance=tolerance
    )


def test_a_checkpoint_goes_from_the_device_to_the_cpu_and_back(jobs, device):
    settings = ("checkpoint.every=8 steps", "checkpoint.keep=1", *BEST)
    first = jobs.divided("mt5", "{shard: none}", 1, *settings)
    for programs in ({}, {"programs": device.programs}):
        (first.folder / "result.json").unlink()
        resumed = train_on_ranks(jobs.file("mt5"), first.folder, *settings, ranks=1, **programs)
        assert "loaded the checkpoint of step 16" in log_of(resumed)
        assert_same_training(resumed, jobs.alone("mt5", *settings))


def test_a_newcomer_catches_up_to_the_same_weights(device, tiny, tmp_path):
    settings = ("resources.ranks=2", "train.steps=100", "checkpoint.every=10 steps", *BEST)
    with Cluster(tmp_path / "cluster", programs=device.programs) as cluster:
        cluster.add_workers("a", "b")
        clean = cluster.finish(cluster.submit(tiny.file, *settings))
        job = cluster.submit(tiny.file, *settings)
        cluster.await_checkpoint(job)
        cluster.kill("a")
        cluster.add_workers("c")
        status = cluster.finish(job)
        assert (status["result"], status["restarts"]) == (clean["result"], 1)
        assert "took the state of step" in cluster.jobctl("logs", job).stdout
        assert [each["hardware"] for each in status["platforms"]] == [device.name]


def test_a_lack_of_memory_is_reported_as_that_with_the_nodes_name(tiny, tmp_path):
    strict = Device("strict", tmp_path).programs

    def launcher(name):
        return ["/usr/bin/env", "STRICT_DEVICE_MEMORY=1500000"] if name == "small" else []

    with Cluster(tmp_path / "cluster", launcher=launcher, programs=strict) as cluster:
        cluster.add_workers("large", "small")
        job = cluster.submit(tiny.file, "resources.ranks=2", "data.test=0.5", "generation.beams=64")
        assert cluster.jobctl("wait", job, check=False).returncode == 100
        status = cluster.status(job)
        assert "on small: out of memory on GPU 0 (Strict device)" in status["reason"]
        assert status["restarts"] == 0


def test_generate_writes_what_it_writes_on_the_cpu(jobs, device):
    flags = ["generate", "--model", jobs.alone("mt5", *SETTINGS).model]
    flags += ["--set", "generation.max_tokens=8"]
    ours, theirs = (
        run(program, *flags, input="abc\nde\n").stdout
        for program in (device.programs / "muster-trainer", "muster-trainer")
    )
    assert (ours, ours.count("\n")) == (theirs, 2)


@pytest.mark.slow
def test_the_demo_learns_what_it_learns_on_the_cpu(device, tmp_path):
    run_demo(tmp_path, {"MUSTER_BIN": str(device.programs)})
    assert device.name in (tmp_path / "model/README.md").read_text()
    assert_learned_dates(tmp_path / "model")
    ours = [
        each.value for each in EventAccumulator(str(tmp_path / "model")).Reload().Scalars("loss")
    ]
    theirs = train_on_ranks(ROOT / "configs/demo.yaml", tmp_path / "cpu", ranks=2).losses
    errors = [abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)]
    print(f"largest relative difference in {len(errors)} losses: {max(errors):.1e}")
    assert max(errors) <= 1e-4
