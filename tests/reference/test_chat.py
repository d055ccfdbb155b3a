"""A model's own chat template gives the tokens that apply_chat_template gives."""

import datetime
import json
import re

import jinja2
import pytest
from transformers import AutoTokenizer

from support import llama, tokenizers
from support.chats import CALL, CONVERSATIONS, TOOLS, real_templates, turn
from support.families import load, write_model
from support.programs import inspect, run, train, write_lines
from support.reference import probe

# Each with the token that ends a plain reply.
TEMPLATES = {
    "cohere2": "<|END_RESPONSE|>",
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
    "deepseekv3": "<｜end▁of▁sentence｜>",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "glm4moe": "</s>",
    "gptoss": "<|return|>",
    "lfm2": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "llama3_1": "<|eot_id|>",
    "llama3_2": "<|eot_id|>",
    "mistral": "</s>",
    "mistral_v3": "</s>",
    "olmo3_instruct": "</s>",
    "phi3_5": "<|end|>",
    "phi4": "<|im_end|>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_coder": "<|im_end|>",
    "smollm2": "<|im_end|>",
}
TODAY = datetime.datetime(2024, 7, 26).strftime


def model_with(template, folder):
    specials = sorted(set(re.findall(r"<[|｜][^<>\s]+[|｜]>|<\w+_of_turn>", template)))
    tokenizer = tokenizers.byte_level(llama.sentences(50), 20, ["<s>", "</s>", *specials])
    folder.mkdir()
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizers.save(folder, tokenizer, [], "<s> $A", chat_template=template, **config)
    tokenizers.write_json(folder / "config.json", llama.CONFIG)
    return folder


def job_on(model, rows, scratch):
    write_lines(scratch / "rows.jsonl", rows)
    data = {
        "train": "rows.jsonl",
        "validation": 0,
        "max_source_tokens": 9000,
        "max_target_tokens": 9000,
    }
    tokenizers.write_json(
        scratch / "job.yaml", {"model": {"from": str(model), "init": "random"}, "data": data}
    )
    return scratch / "job.yaml"


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_real_template_token_for_token(name, tmp_path):
    model = model_with(real_templates()[name], tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(model)

    def ids(turns, tools, **options):
        return tokenizer.apply_chat_template(
            turns, tools=tools, strftime_now=TODAY, **options
        ).input_ids

    cases = []
    for kind, turns in CONVERSATIONS.items():
        tools = TOOLS if any("tool_calls" in each for each in turns) else None
        # Muster gives a template that takes no parts their text, and the template may not object.
        seen = (
            [{**each, "content": each["content"][0]["text"]} for each in turns]
            if kind == "parts"
            else turns
        )
        try:
            cases.append(
                (
                    kind,
                    {"messages": turns, "tools": tools},
                    ids(seen[:-1], tools, add_generation_prompt=True),
                    ids(seen, tools),
                )
            )
        except (jinja2.TemplateError, TypeError):
            continue
    assert len(cases) >= 4
    examples = probe("examples", job_on(model, [row for _, row, _, _ in cases], tmp_path))
    for (kind, _, prompt, whole), ours in zip(cases, examples, strict=True):
        assert ours["prompt"] == prompt, kind
        trained = tokenizer.decode(ours["target"])
        assert "Is it warm" not in trained, kind
        if name == "mistral_v3" and kind == "system":
            # It writes the system turn only while there is no reply.
            assert (ours["source"], trained) == (prompt, " Yes.</s>")
            continue
        tokens = ours["source"] + ours["target"]
        assert tokens == [*whole, tokenizer.eos_token_id][: len(tokens)], kind
        assert len(whole) - len(tokens) <= 4, kind
        assert kind == "a call" or trained.endswith(TEMPLATES[name]), (kind, trained)


def test_a_call_as_openai_writes_it_and_the_jobs_variables_and_date(tmp_path):
    template = "{{ strftime_now('%d %b %Y') }}{{ mood }}" + real_templates()["qwen3"]
    model = model_with(template, tmp_path / "model")
    quoted = {**CALL, "function": {"name": "weather", "arguments": '{"city":"K\\u00f6ln"}'}}
    turns = [turn("user", "Hi"), turn("assistant", None, tool_calls=[quoted])]
    rows = [
        {"messages": turns, "tools": json.dumps(TOOLS)},
        {"messages": turns, "chat_template_kwargs": {"mood": "?"}},
    ]
    settings = [
        "--set",
        "data.template_date=2031-02-03",
        "--set",
        "data.template_variables={mood: '!'}",
    ]
    first, second = inspect(job_on(model, rows, tmp_path), "--tokens", *settings)["rows"]
    assert first["model_source"].startswith("03 Feb 2031!<|im_start|>system\n# Tools")
    assert second["model_source"].startswith("03 Feb 2031?<|im_start|>user")
    assert '"arguments": {"city": "Köln"}' in first["model_target"]
    trained = [token["id"] for token in first["tokens"] if token["loss"]]
    assert AutoTokenizer.from_pretrained(model).decode(trained) == first["model_target"]


def test_translategemmas_kind_of_template_is_told_the_languages(tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}{% set part = m.content[0] %}"
        "{{ part.source_lang_code + '>' + part.target_lang_code + ': ' + part.text + '\n' }}"
        "{% else %}{{ m.content | trim }}<end_of_turn>{% endif %}{% endfor %}"
    )
    job = job_on(
        model_with(template, tmp_path / "model"),
        [{"translation": {"cs": "Ahoj", "de": "Hallo"}}],
        tmp_path,
    )
    [row] = inspect(job)["rows"]
    assert (row["model_source"], row["model_target"]) == ("cs>de: Ahoj\n", "Hallo<end_of_turn>")


def test_a_row_that_the_template_refuses_is_a_bad_row(tmp_path):
    model = model_with(real_templates()["gemma"], tmp_path / "model")
    job = job_on(
        model, [{"messages": CONVERSATIONS[kind]} for kind in ("one turn", "system")], tmp_path
    )
    refusal = run("muster-trainer", "inspect", job, check=False).stderr
    assert re.search(r'rows.jsonl:2: .* line \d+: it says "System role not supported"', refusal)
    assert inspect(job, "--set", "data.bad_rows=skip")["skipped_rows"] == 1


def test_a_template_that_muster_cannot_run_matters_only_to_prompts(tmp_path):
    model = model_with("{% include 'other' %}", tmp_path / "model")
    job = job_on(model, llama.pairs(3), tmp_path)
    assert 'no tag "include"' in run("muster-trainer", "inspect", job, check=False).stderr
    assert inspect(job, "--set", "data.chat_format=plain")["examples"] == 3
    assert inspect(job_on(model, llama.documents(3), tmp_path))["examples"] == 3


def test_tools_that_no_prompt_shows_get_a_warning(tmp_path):
    rows = [{"messages": CONVERSATIONS["a call"], "tools": TOOLS}]
    job = job_on(model_with(llama.CHATML, tmp_path / "model"), rows, tmp_path)
    assert any(
        "list tools that their prompts leave out" in each for each in inspect(job)["warnings"]
    )


def test_an_export_holds_a_conversation_as_transformers_does(tmp_path):
    model = write_model("qwen3", tmp_path / "model")
    (model / "chat_template.jinja").write_text(
        "{{ strftime_now('%Y') }}" + real_templates()["qwen3"]
    )
    words = llama.sentences(3, most=2)
    turns = [
        turn(role, text)
        for role, text in zip(
            ("user", "assistant") * 2, (words[0], words[1], "a", words[2]), strict=True
        )
    ]
    job = llama.write_job(tmp_path, model, [{"messages": turns}] * 4, steps=120, learning_rate=0.01)
    settings = (
        "data.replies=every",
        "data.validation=0",
        "data.template_variables={enable_thinking: false}",
    )
    exported = train(job, tmp_path / "out", *settings).model
    said = run(
        "muster-trainer", "generate", "--model", exported, "--chat", input=f"{words[0]}\na\n"
    ).stdout
    assert said.splitlines() == words[1:]
    tokenizer = AutoTokenizer.from_pretrained(exported)
    prompt = tokenizer.apply_chat_template(
        turns[:3], add_generation_prompt=True, return_tensors="pt"
    ).input_ids
    assert re.fullmatch("2024<.*<think>\n\n</think>\n\n", tokenizer.decode(prompt[0]), re.DOTALL)
    assert (
        tokenizer.decode(load(exported).generate(prompt)[0, prompt.shape[1] :])
        == words[2] + "<|im_end|>"
    )
