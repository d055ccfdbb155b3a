"""configs/nllb-new-language.yaml at NLLB-600M's shape, on simulated P100s.

Kernels compute nothing there, but memory is counted as a card would count it.
"""

import json

import pytest
from transformers import AutoTokenizer

from support import nllb
from support.needs import shared_data
from support.programs import ROOT

pytestmark = pytest.mark.slow

CARD_BYTES = 12 * 2**30
SHORT = ("model.from=model", "model.init=random", "train.warmup_steps=0", "data.validation=0.004")


@pytest.fixture(scope="module")
def job_file(tmp_path_factory):
    """The new language is Russian with two of Nivkh's letters in it."""
    folder = tmp_path_factory.mktemp("nllb")
    nllb.write_config_and_tokenizer(folder / "model", shared_data())
    russian = (shared_data() / "parallel/ntrex.rus.txt").read_text()
    (folder / "train.rus").write_text(russian)
    (folder / "train.niv").write_text(russian.replace("г", "ӷ").replace("к", "ӄ"))
    (folder / "job.yaml").write_text((ROOT / "configs/nllb-new-language.yaml").read_text())
    return folder / "job.yaml"


def test_it_fits_one_card(gpu, job_file, tmp_path):
    settings = (*SHORT, "resources.ranks=1", "train.steps=3", "validation.every=2 steps")
    peak = gpu.train(job_file, tmp_path / "out", *settings).counts["peak_bytes"]
    print(f"peak memory: {peak / 2**30:.2f} GiB")
    assert 4 * 4 * 615e6 < peak < CARD_BYTES


def test_four_go_through_a_kill_and_it_is_scored_and_exported(gpu, job_file, tmp_path):
    settings = (*SHORT, "train.steps=6", "validation.keep=last", "generation.max_tokens=8")
    # The default would shard the vocabulary, and four ranks' snapshots don't fit one test machine.
    settings += ("parallel.shard=none",)
    with gpu.cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(*"abcd")
        job = cluster.submit(job_file, *settings)
        cluster.await_status(job, lambda status: status["step"] >= 1, "a step is taken", 900)
        cluster.kill("b")
        cluster.add_workers("e")
        status = cluster.finish(job, timeout="20m")
        assert status["restarts"] == 1
        assert cluster.events(job, "rollback") == []
        assert "chrf" in status["result"]["test"]["scores"]
        cluster.jobctl("export", job, tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    generation = json.loads((tmp_path / "model/generation_config.json").read_text())
    assert tokenizer.convert_ids_to_tokens(generation["forced_bos_token_id"]) == "niv_Cyrl"
    assert tokenizer.unk_token_id not in tokenizer("ӷ ӄ").input_ids
    assert (tmp_path / "model/model.safetensors").stat().st_size > 4 * 615e6
