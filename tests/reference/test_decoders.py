"""Llama and Mistral, against Transformers."""

import json
import math

import pytest
import torch

from support import llama
from support.llama import CausalReference, assert_same_steps, documents, write_job, write_model
from support.needs import hub_file, shared_data
from support.programs import run, set_flags, train, write_lines
from support.reference import assert_logits_close, muster_logits, probe

ROPE = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 32}
VARIANTS = {
    "llama": {},
    "padded": {"pad_token_id": 0},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 6, "head_dim": 12},
    "mistral": {"model_type": "mistral", "sliding_window": 7, "num_key_value_heads": 3},
    "linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}},
    "yarn": {"rope_parameters": {"rope_type": "yarn", **ROPE}, "max_position_embeddings": 128},
    "llama3": {
        "rope_parameters": {
            "rope_type": "llama3",
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            **ROPE,
        }
    },
}
RECIPE = {"schedule": "cosine", "final_learning_rate": 1e-5, "beta2": 0.95, "weight_decay": 0.05}


def follow(reference, job, examples, rate=3e-3, **options):
    steps = [[examples[id] for id in ids] for ids in probe("plan", job)["steps"]]
    return reference.train(steps, rate, 2, 1e-5, 0.05, betas=(0.9, 0.95), **options)


@torch.no_grad()
def check_logits(reference, job, examples, scratch):
    theirs = [reference.logits(*examples[id]) for id in probe("plan", job)["steps"][0]]
    assert_logits_close(muster_logits(job, scratch), torch.cat(theirs))


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_steps_and_export_on_documents(variant, tmp_path):
    rows = documents()
    job = write_job(tmp_path, write_model(tmp_path / "model", **VARIANTS[variant]), rows, **RECIPE)
    reference = CausalReference(tmp_path / "model")
    examples = [reference.document(row["text"]) for row in rows]
    check_logits(reference, job, examples, tmp_path)
    ours = train(job, tmp_path / "out", "train.micro_batch_tokens=100")
    theirs = follow(reference, job, examples)
    assert_same_steps(ours, theirs)
    assert_same_steps(train(job, tmp_path / "anywhere", "train.reproducible=anywhere"), theirs)

    held_out = probe("plan", job)["validation"]
    loss = CausalReference(ours.model).loss([examples[id] for id in held_out]).item()
    size = sum(len(rows[id]["text"].encode()) for id in held_out)
    assert ours.result["validation_bits_per_byte"] == pytest.approx(loss / math.log(2) / size, 1e-5)


def test_a_config_in_the_older_spelling(tmp_path):
    model = write_model(tmp_path / "model", **VARIANTS["linear"])
    config = json.loads((model / "config.json").read_text())
    del config["rope_parameters"], config["head_dim"]
    config |= {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4.0}}
    (model / "config.json").write_text(json.dumps(config))
    reference = CausalReference(model)
    examples = [reference.document(row["text"]) for row in documents()]
    check_logits(reference, write_job(tmp_path, model, documents()), examples, tmp_path)


def test_only_the_embedding_and_the_head_train_at_first(tmp_path):
    model = write_model(tmp_path / "model")
    job = write_job(tmp_path, model, documents(), embeddings_only_steps=6, **RECIPE)
    reference = CausalReference(model)
    examples = [reference.document(row["text"]) for row in documents()]
    theirs = follow(reference, job, examples, layers_from=7)
    assert_same_steps(train(job, tmp_path / "out", ranks=2), theirs)


def conversations(texts):
    roles = ["system", "user", "assistant", "user", "assistant"]
    turns = [{"role": roles[i % 5], "content": text} for i, text in enumerate(texts)]
    starts = range(0, len(turns) - 4, 5)
    return [{"messages": turns[at + [0, 1, 3][at % 3] : at + 5]} for at in starts]


def test_instruction_tuning_has_its_loss_on_the_reply_alone(tmp_path):
    rows = conversations(llama.sentences(200))
    job = write_job(tmp_path, write_model(tmp_path / "model", llama.CHATML), rows, **RECIPE)
    reference = CausalReference(tmp_path / "model")
    examples = [reference.chat(row["messages"]) for row in rows]
    assert_same_steps(train(job, tmp_path / "out"), follow(reference, job, examples))


@pytest.mark.slow
def test_smollm2(tmp_path):
    hub_file(llama.SMOL)
    lines = (shared_data() / "parallel/ntrex.deu.txt").read_text().split("\n")
    rows = conversations([line[:40] for line in lines[:150]])
    job = write_job(tmp_path, llama.SMOL, rows, **RECIPE, batch_size=1, learning_rate=1e-4)
    reference = CausalReference(llama.SMOL)
    examples = [reference.chat(row["messages"]) for row in rows]
    check_logits(reference, job, examples, tmp_path)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = torch.tensor([reference.chat(question * 2)[0]])
    written = reference.model.generate(prompt, do_sample=False, max_new_tokens=20)[0]
    answer = reference.tokenizer.decode(written[prompt.shape[1] :], skip_special_tokens=True)
    ours = run("muster-trainer", "generate", "--model", llama.SMOL, question[0]["content"])
    assert ours.stdout == answer + "\n"

    trained = train(job, tmp_path / "out")
    assert_same_steps(trained, follow(reference, job, examples, rate=1e-4))
    assert CausalReference(trained.model).chat(rows[0]["messages"]) == examples[0]


@pytest.mark.slow_except("tied-1", "mistral-3")
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("variant", ["tied", "mistral"])
def test_generation(variant, beams, tmp_path):
    rows = llama.pairs(30)
    job = write_job(tmp_path, write_model(tmp_path / "model", **VARIANTS[variant]), rows, steps=60)
    settings = ("data.test=0.3", f"generation.beams={beams}", "generation.max_tokens=24")
    ours = train(job, tmp_path / "out", *settings)
    reference = CausalReference(ours.model)
    assert len(ours.predictions) == 9
    for row in ours.predictions:
        prompt = reference.tokenizer(row["source"] + "\nAssistant:", return_tensors="pt").input_ids
        written = reference.model.generate(prompt, num_beams=beams, max_new_tokens=24)[0]
        text = reference.tokenizer.decode(written[prompt.shape[1] :], skip_special_tokens=True)
        assert row["prediction"] == text.removeprefix(" ")


def test_multiple_choice_by_likelihood(tmp_path):
    texts = iter(llama.sentences(200, most=4))
    rows = [
        {
            "question": next(texts),
            "choices": [next(texts) for _ in range(2 + i % 3)],
            "answer": i % 2,
            "language": "ab"[i % 2],
        }
        for i in range(40)
    ]
    write_lines(tmp_path / "questions.jsonl", rows)
    job = write_job(tmp_path, write_model(tmp_path / "model"), documents())
    ours = train(job, tmp_path / "out", "data.test=questions.jsonl", "train.micro_batch_tokens=60")
    reference = CausalReference(ours.model)
    right = {"accuracy": 0, "accuracy_normalized": 0}
    for row, predicted in zip(rows, ours.predictions, strict=True):
        prompt = reference.tokenizer(row["question"]).input_ids
        losses = torch.tensor(
            [
                reference.loss([(prompt, reference.ids(" " + each))]).item()
                for each in row["choices"]
            ]
        )
        assert predicted["losses"] == pytest.approx(losses.tolist(), rel=1e-5)
        right["accuracy"] += int(losses.argmin() == row["answer"])
        lengths = torch.tensor([len(each) for each in row["choices"]])
        right["accuracy_normalized"] += int((losses / lengths).argmin() == row["answer"])
    scores = json.loads((ours.folder / "scores.json").read_text())
    assert {name: scores[name] for name in right} == {name: n * 2.5 for name, n in right.items()}
    assert scores["by_language"].keys() == {"a", "b"}


def test_what_the_model_cannot_do_is_refused_or_warned_of(tmp_path):
    def complaint(*overrides, **changes):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        job = write_job(tmp_path, write_model(folder, **changes), documents(), steps=1)
        flags = ("--output", folder / "out", *set_flags(overrides))
        result = run("muster-trainer", "run", job, *flags, check=False)
        return result.returncode != 0, result.stderr

    dynamic = {"rope_type": "dynamic", "factor": 2.0}
    write_lines(tmp_path / "mixed.jsonl", llama.pairs(2))
    for (failed, message), (fails, words) in [
        (complaint(max_position_embeddings=9), (False, "the model was made for 9")),
        (complaint(max_position_embeddings=9, rope_parameters=dynamic), (True, "made for 9")),
        (complaint(hidden_act="xielu"), (True, "xielu")),
        (complaint("data.template_variables={thnk: 1}"), (False, "never reads thnk")),
        (
            complaint("model.swap_tokenizer.vocab_size=300", model_type="qwen2"),
            (True, "fixed rules"),
        ),
        (complaint("train.objective=spans"), (True, "use text")),
        (complaint("data.train=mixed.jsonl", "train.objective=text"), (True, "what a document is")),
        (complaint("data.test=*.jsonl", "kind=evaluate"), (True, "the test set mixes")),
        (complaint("model.lora.rank=2", "model.lora.modules=q"), (True, "q_proj")),
        (complaint("data.train=mixed.jsonl", chat_template="[INST]"), (True, "chat template")),
    ]:
        assert words in message
        assert failed == fails, message
