"""Swapped tokenizers, LoRA, hidden spans and pure bfloat16."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import llama, tiny
from support.llama import CausalReference, assert_same_steps, documents, write_job, write_model
from support.programs import run, train
from support.reference import Reference, probe, random_weights

# Letters that the small Llama's tokenizer knows only as bytes, and some that it has merges for.
FOREIGN = {"letters": "aeinrsäöüжщ"}
UNTRAINED = ("train.steps=1", "train.learning_rate=0")


def write_t5(folder):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(tiny.CONFIG))
    tiny.write_tokenizer(folder, sentinels=20)
    weights = {name: each.clone() for name, each in random_weights(tiny.CONFIG).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def swap(job, output, init, *overrides, size=500):
    settings = (f"model.swap_tokenizer.vocab_size={size}", f"model.swap_tokenizer.init={init}")
    return train(job, output, *settings, *overrides)


@pytest.mark.parametrize("init", ["focus", "mean", "random"])
def test_each_kind_of_new_row(init, tmp_path):
    model = write_model(tmp_path / "model")
    job = write_job(tmp_path, model, documents(150, **FOREIGN))
    ours = swap(job, tmp_path / "out", init, *UNTRAINED)
    old, new = CausalReference(model), CausalReference(ours.model)
    assert len(new.tokenizer) == new.model.config.vocab_size == 500
    pieces = {
        id: old.ids(text.replace("▁", " "))
        for text, id in new.tokenizer.get_vocab().items()
        if not text.startswith("<0x")
    }
    old_texts = {old.tokenizer.decode([id]): id for id in range(len(old.tokenizer))}
    shared = {
        id: old_texts[text.replace("▁", " ")]
        for text, id in new.tokenizer.get_vocab().items()
        if text.replace("▁", " ") in old_texts
    }
    fresh = sorted(pieces.keys() - shared.keys())
    assert len(shared) > 20
    assert len(fresh) > 100
    mixtures = []
    for layer in ("get_input_embeddings", "get_output_embeddings"):
        before, after = (getattr(each.model, layer)().weight.detach() for each in (old, new))
        assert after[:4].equal(before[:4])
        assert after[list(shared)].equal(before[list(shared.values())]) == (init != "random")
        if init == "mean":
            means = torch.stack([before[pieces[id]].mean(0) for id in fresh])
            assert torch.allclose(after[fresh], means, atol=1e-6)
        elif init == "random":
            assert after.std(0).mean() == pytest.approx(before.std(0).mean(), rel=0.05)
        mixtures.append((before[list(shared.values())], after[fresh]))
    if init != "focus":
        return
    # Both matrices mix the shared rows by the same probabilities, which least squares finds.
    anchors, rows = (torch.cat(each, dim=1).double() for each in zip(*mixtures, strict=True))
    weights = torch.linalg.lstsq(anchors.T, rows.T).solution.T
    mixed = (weights @ anchors - rows).abs().amax(1) < 1e-5
    assert 0.3 < mixed.float().mean() < 1
    assert weights[mixed].min() > -1e-5
    assert weights[mixed].sum(1).tolist() == pytest.approx([1] * int(mixed.sum()), abs=1e-4)
    assert (weights[mixed] > 1e-5).float().mean() < 0.5


def test_transformers_follows_a_swapped_llama(tmp_path):
    rows = documents(150, **FOREIGN)
    job = write_job(tmp_path, write_model(tmp_path / "model", llama.CHATML), rows)
    ours = swap(job, tmp_path / "out", "focus", "data.test=validation")
    old, new = CausalReference(tmp_path / "model"), CausalReference(ours.model)
    texts = [row["text"] for row in ours.predictions]
    examples = [new.document(text) for text in texts]
    loss = new.loss(examples).item() / sum(len(target) for _, target in examples)
    assert ours.result["validation_loss"] == pytest.approx(loss, rel=1e-5)
    words = sum(len(text.split()) for text in texts)
    for name, each in {"before": old, "after": new}.items():
        tokens = sum(len(each.ids(text)) for text in texts)
        assert ours.result["tokenizer"][f"tokens_per_word_{name}"] == pytest.approx(tokens / words)
    assert new.tokenizer.chat_template == llama.CHATML
    assert new.tokenizer.decode(new.ids("naïve 字 12\n")) == "naïve 字 12\n"
    unswapped = train(job, tmp_path / "unswapped", "data.test=validation", *UNTRAINED)
    assert unswapped.result["test"]["sha256"] == ours.result["test"]["sha256"]


def test_transformers_follows_a_swapped_t5(tmp_path):
    rows = llama.pairs()
    job = write_job(tmp_path, write_t5(tmp_path / "model"), rows)
    ours = swap(job, tmp_path / "out", "focus", size=400)
    reference = Reference(ours.model, rows)
    assert len(reference.tokenizer) == 400
    theirs = reference.loss(probe("plan", job)["validation"])
    assert ours.result["validation_loss"] == pytest.approx(theirs, rel=1e-5)


def test_hidden_spans_are_in_t5s_format(tmp_path):
    texts = [row["text"] for row in documents(30)]
    job = write_job(tmp_path, write_t5(tmp_path / "model"), documents(30), objective="spans")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    sentinels = tokenizer.convert_tokens_to_ids([f"<extra_id_{i}>" for i in range(20)])
    ids = probe("plan", job)["steps"][0]
    for id, (source, target) in zip(ids, probe("batches", job)[0], strict=True):
        whole = tokenizer(texts[id]).input_ids
        marks = [place for place, token in enumerate(target) if token in sentinels]
        spans = [target[a + 1 : b] for a, b in zip(marks, [*marks[1:], -1], strict=True)]
        hidden = dict(zip(sentinels, spans, strict=False))
        assert [each for token in source for each in hidden.get(token, [token])] == whole
        assert sum(map(len, spans)) == round(0.15 * (len(whole) - 1))
        assert len(spans) == max(1, round(sum(map(len, spans)) / 3))

    # One example and no learning, so the loss changes only as the spans move.
    alone = ("data.max_examples=1", "train.learning_rate=0", "model.dropout=0")
    ours = train(job, tmp_path / "out", *alone)
    assert len(set(ours.losses)) > 10
    assert ours.result["validation_bits_per_byte"] is None


def test_lora_trains_as_in_peft(tmp_path):
    model = write_model(tmp_path / "model")
    job = write_job(tmp_path, model, documents(), schedule="cosine", weight_decay=0.1)
    lora = ("model.lora.rank=4", "model.lora.modules=[q_proj, down_proj]")
    start = train(job, tmp_path / "start", *lora, "model.lora.export=adapter", *UNTRAINED)
    reference = CausalReference(model)
    reference.model = peft.PeftModel.from_pretrained(
        reference.model, start.model, is_trainable=True
    )
    examples = [reference.document(row["text"]) for row in documents()]
    steps = [[examples[id] for id in ids] for ids in probe("plan", job)["steps"]]
    ours = train(job, tmp_path / "out", *lora)
    assert_same_steps(ours, reference.train(steps, 3e-3, 2, weight_decay=0.1))
    merged = load_file(ours.model / "model.safetensors")
    for name, weight in reference.model.merge_and_unload().state_dict().items():
        assert torch.allclose(merged[name], weight, atol=1e-4), name


def test_lora_on_t5_merged_and_as_an_adapter(tmp_path):
    rows = llama.pairs()
    job = write_job(tmp_path, write_t5(tmp_path / "model"), rows)
    merged = train(job, tmp_path / "merged", "model.lora.rank=3")
    adapter = train(job, tmp_path / "adapter", "model.lora.rank=3", "model.lora.export=adapter")
    held_out = probe("plan", job)["validation"]
    reference = Reference(tmp_path / "model", rows)
    assert reference.loss(held_out) > merged.result["validation_loss"] + 0.1
    reference.model = peft.PeftModel.from_pretrained(reference.model, adapter.model)
    for each in (reference, Reference(merged.model, rows)):
        assert each.loss(held_out) == pytest.approx(merged.result["validation_loss"], rel=1e-5)
    replies = [
        run("muster-trainer", "generate", "--model", each.model, "a") for each in (adapter, merged)
    ]
    assert replies[0].stdout == replies[1].stdout


@pytest.mark.slow_except("t5")
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_pure_bf16_loses_small_updates_only_with_plain_rounding(family, tmp_path):
    model = (write_model if family == "llama" else write_t5)(tmp_path / "model")
    job = write_job(
        tmp_path, model, llama.pairs(), steps=150, learning_rate=2e-4, weight_decay=0.05
    )
    mixed = train(job, tmp_path / "mixed", "train.precision=bf16-mixed")
    runs = {
        rounding: train(
            job, tmp_path / rounding, "train.precision=bf16", f"train.rounding={rounding}"
        )
        for rounding in ("compensated", "stochastic", "nearest")
    }

    def norms(folder):
        weights = load_file(folder / "model.safetensors")
        return torch.cat([weights[name] for name in sorted(weights) if "norm" in name])

    gaps = {}
    for rounding, pure in runs.items():
        assert pure.result["state_bytes"] <= 0.65 * mixed.result["state_bytes"]
        assert norms(pure.model).dtype == torch.bfloat16
        assert norms(pure.model).equal(norms(model).bfloat16()) == (rounding == "nearest")
        lost = pure.metrics[20]["lost_updates_norms"]
        assert lost == 1 if rounding == "nearest" else lost < 0.1
        gaps[rounding] = abs(pure.result["validation_loss"] / mixed.result["validation_loss"] - 1)
    print(gaps)
    assert max(gaps["compensated"], gaps["stochastic"]) < min(0.01, gaps["nearest"])
    opener = (
        transformers.AutoModelForCausalLM
        if family == "llama"
        else transformers.AutoModelForSeq2SeqLM
    )
    assert opener.from_pretrained(runs["compensated"].model).dtype == torch.bfloat16
