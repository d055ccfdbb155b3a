"""An export prompts, searches and stops as it did in Muster, and an adapter is no dead end."""

import json

import peft
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from support import llama, tokenizers
from support.families import load, text_in_transformers, write_job
from support.layouts import Jobs
from support.needs import hub_file, shared_data
from support.programs import run, train
from support.reference import assert_logits_close, muster_logits, probe

TESTED = ("data.test=validation", "train.steps=150")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp)


def generate(model, *arguments):
    return run("muster-trainer", "generate", "--model", model, *arguments).stdout.splitlines()


def assert_same_predictions(ours):
    model, tokenizer = load(ours.model), AutoTokenizer.from_pretrained(ours.model)
    sources, predictions = zip(
        *[(row["source"], row["prediction"]) for row in ours.predictions], strict=True
    )
    assert [text_in_transformers(model, tokenizer, source) for source in sources] == list(
        predictions
    )
    return sources, list(predictions)


@pytest.mark.parametrize(
    "search",
    [
        ["max_tokens=40", "min_tokens=25"],
        ["repetition_penalty=1.4"],
        ["no_repeat_ngram_size=2", "beams=3"],
        ["repetition_penalty=1.3", "beams=4", "early_stopping=true", "length_penalty=2"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("family", ["llama", "bart"])
def test_it_searches_as_its_job_did(family, search, jobs):
    settings = [f"generation.{each}" for each in ("max_tokens=30", *search)]
    ours = jobs.alone(family, *TESTED, *settings)
    sources, predictions = assert_same_predictions(ours)
    assert generate(ours.model, *sources) == predictions
    assert ours.predictions != jobs.alone(family, *TESTED, settings[0]).predictions


def test_the_new_families_take_their_models_defaults_and_the_first_ones_dont(tmp_path):
    defaults = {"num_beams": 3, "max_new_tokens": 5, "no_repeat_ngram_size": 2}
    for family, heeds in (("qwen2", True), ("llama", False)):
        (folder := tmp_path / family).mkdir()
        job = write_job(family, folder)
        tokenizers.write_json(
            folder / "model/generation_config.json", {**defaults, "do_sample": True}
        )

        def exported(name, *settings, job=job, folder=folder):
            model = train(job, folder / name, "train.steps=1", *settings).model
            config = json.loads((model / "generation_config.json").read_text())
            assert not config["do_sample"]
            return {key: config.get(key) for key in defaults}

        ours = {"num_beams": 1, "max_new_tokens": 256, "no_repeat_ngram_size": None}
        assert exported("unset") == (defaults if heeds else ours)
        assert (
            exported(
                "set",
                "generation.beams=1",
                "data.max_target_tokens=256",
                "generation.no_repeat_ngram_size=0",
            )
            == ours
        )


@pytest.mark.parametrize("chat_format", ["plain", "none"])
@pytest.mark.parametrize("kind", ["pairs", "conversations"])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_model_with_no_template_gets_the_one_it_was_trained_with(
    kind, chat_format, swaps, tmp_path
):
    texts = llama.sentences(32)
    turns = [
        [
            {"role": role, "content": texts.pop() + end}
            for role, end in zip(
                ("system", "user", "assistant", "user", "assistant")[start:],
                "\n  \n ",
                strict=False,
            )
        ]
        for start in (0, 1, 3)
    ]
    if kind == "pairs":
        turns = [each[-2:] for each in turns]
    rows = [
        {"messages": each}
        if kind == "conversations"
        else {"source": each[0]["content"], "target": each[1]["content"]}
        for each in turns
    ]
    job = llama.write_job(tmp_path, llama.write_model(tmp_path / "model"), rows, steps=1)
    settings = ("data.validation=0", f"data.chat_format={chat_format}")
    exported = train(
        job, tmp_path / "out", *settings, *["model.swap_tokenizer.vocab_size=330"] * swaps
    ).model
    tokenizer = AutoTokenizer.from_pretrained(exported)
    for each, ours in zip(
        turns,
        probe("examples", job, overrides=(settings[0], f"model.from={exported}")),
        strict=True,
    ):
        assert (
            tokenizer.apply_chat_template(each[:-1], add_generation_prompt=True).input_ids
            == ours["source"]
        )
        assert tokenizer.decode(tokenizer.apply_chat_template(each).input_ids) == tokenizer.decode(
            ours["source"] + ours["target"]
        )


def test_it_stops_at_the_end_of_a_turn(tmp_path):
    job = llama.write_job(
        tmp_path, llama.write_model(tmp_path / "model", llama.CHATML), llama.pairs()
    )
    ours = train(job, tmp_path / "out", *TESTED)
    assert_same_predictions(ours)
    assert json.loads((ours.model / "generation_config.json").read_text())["eos_token_id"] == [3, 1]


def test_generate_applies_the_trained_prefix_once(jobs):
    ours = jobs.alone("mt5", *TESTED, "data.prefix=turn round ", "generation.max_tokens=12")
    sources, predictions = assert_same_predictions(ours)
    assert generate(ours.model, *sources) == predictions
    assert (
        generate(ours.model, *[text.removeprefix("turn round ") for text in sources]) == predictions
    )


def test_the_card_has_the_hubs_header_and_no_local_path(tmp_path):
    job = write_job("nllb", tmp_path)
    (tmp_path / "model/README.md").write_text(
        '---\nlanguage:\n- en\nlicense: "cc-by-nc-4.0"\n---\n# NLLB\n'
    )
    card = (
        train(job, tmp_path / "out", f"data.train={tmp_path}/train.jsonl").model / "README.md"
    ).read_text()
    header = yaml.safe_load(card.split("---\n")[1])
    assert (header["language"], header["license"], header["pipeline_tag"]) == (
        ["en", "de"],
        "cc-by-nc-4.0",
        "translation",
    )
    assert tmp_path.name not in card.replace("\\", "")


def test_gemma_3s_text_model_is_taken_from_the_one_that_sees(tmp_path):
    job = write_job("gemma3", tmp_path)
    model = tmp_path / "model"
    expected = muster_logits(job, tmp_path)
    text = json.loads((model / "config.json").read_text())
    tokenizers.write_json(
        model / "config.json", {"model_type": "gemma3", "text_config": text, "vision_config": {}}
    )
    weights = {
        f"language_model.{name}": each
        for name, each in load_file(model / "model.safetensors").items()
    }
    save_file({**weights, "vision_tower.weight": torch.zeros(2)}, model / "model.safetensors")
    assert torch.equal(muster_logits(job, tmp_path), expected)
    assert type(load(train(job, tmp_path / "out").model)).__name__ == "Gemma3ForCausalLM"


@pytest.mark.parametrize("family", ["nllb", "qwen2"])
def test_an_adapter_is_generated_from_evaluated_merged_and_trained_further(family, jobs, tmp_path):
    lora = (
        "model.lora={rank: 3, dropout: 0.1}",
        "train.learning_rate=0.02",
        "data.test=validation",
        "generation.max_tokens=9",
    )
    whole = jobs.alone(family, *lora)
    adapter = jobs.alone(family, *lora, "model.lora.export=adapter").model
    assert json.loads((adapter / "adapter_config.json").read_text())["lora_dropout"] == 0.1
    assert whole.losses != jobs.alone(family, *lora, "model.lora.dropout=0").losses
    assert generate(adapter, *[row["source"] for row in whole.predictions]) == [
        row["prediction"] for row in whole.predictions
    ]
    scored = jobs.divided(
        family,
        "{tensor: 2}",
        2,
        "kind=evaluate",
        f"model.from={adapter}",
        "data.validation=0.1",
        *lora[2:],
    )
    assert scored.predictions == whole.predictions
    run("muster-trainer", "merge", "--model", adapter, "--output", tmp_path / "merged")
    assert (tmp_path / "merged/model.safetensors").read_bytes() == (
        whole.model / "model.safetensors"
    ).read_bytes()

    again = (f"model.from={adapter}", *lora, "model.lora.export=adapter")
    further = jobs.alone(family, *again)
    assert further.losses[0] < whole.losses[0] - 0.1
    base = json.loads((further.model / "adapter_config.json").read_text())[
        "base_model_name_or_path"
    ]
    theirs = peft.PeftModel.from_pretrained(load(base), further.model).merge_and_unload()
    theirs.generation_config = theirs.generation_config.from_pretrained(further.model)
    tokenizer = AutoTokenizer.from_pretrained(further.model)
    for row in further.predictions:
        assert row["prediction"] == text_in_transformers(theirs, tokenizer, row["source"])
    with pytest.raises(AssertionError, match=r"set lora: \{rank: 3, alpha: 6,"):
        jobs.alone(family, *again, "model.lora.rank=4")


def test_an_adapter_that_peft_saved(tmp_path):
    job = write_job("llama", tmp_path)
    options = peft.LoraConfig(
        r=4,
        lora_alpha=5,
        use_rslora=True,
        target_modules=["q_proj", "down_proj"],
        init_lora_weights=False,
    )
    theirs = peft.get_peft_model(load(tmp_path / "model"), options)
    theirs.save_pretrained(tmp_path / "adapter")
    examples = probe("batches", job)[0]
    expected = [
        theirs(torch.tensor([source + target[:-1]])).logits[0, len(source) - 1 :]
        for source, target in examples
    ]
    assert_logits_close(
        muster_logits(job, tmp_path, ["model.from=adapter"]), torch.cat(expected).detach()
    )
    peft.get_peft_model(load(tmp_path / "model"), peft.LoraConfig(use_dora=True)).save_pretrained(
        tmp_path / "dora"
    )
    assert (
        "use_dora"
        in run("muster-trainer", "generate", "--model", tmp_path / "dora", "a", check=False).stderr
    )


@pytest.mark.slow
def test_bart_large_cnn_with_its_real_weights_and_search(tmp_path):
    name = "facebook/bart-large-cnn"
    hub_file(name, "model.safetensors")
    lines = (shared_data() / "parallel/ntrex.eng.txt").read_text().splitlines()
    rows = [
        {"source": " ".join(lines[first + 1 : first + 9]), "target": lines[first]}
        for first in (0, 20)
    ]
    job = llama.write_job(tmp_path, name, rows, batch_size=2, learning_rate=1e-5)
    settings = ("data.validation=0",)
    model, tokenizer = load(name), AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        expected = [
            model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
            for source, target in probe("batches", job, overrides=settings)[0]
        ]
    assert_logits_close(muster_logits(job, tmp_path, settings), torch.cat(expected), tolerance=1e-5)
    for folder, search, options in (
        ("own", (), {}),
        ("greedy", ("generation.beams=1",), {"num_beams": 1}),
    ):
        for row in train(job, tmp_path / folder, "kind=generate", *search).predictions:
            assert row["prediction"] == text_in_transformers(
                model, tokenizer, row["source"], **options
            )
