"""How each family is told its languages, and the tags and characters that a job adds."""

import json

import pytest
import torch
from transformers import AutoTokenizer

from support import llama
from support.families import load, text_in_transformers, write_job, write_model
from support.programs import Trained, run, set_flags, train, write_lines

# The new language's code, the one that it starts from, and their tags.
NEW = {
    "nllb": ("niv_Cyrl", "ru", "niv_Cyrl", "rus_Cyrl"),
    "m2m100": ("niv", "rus", "__niv__", "__ru__"),
    "mbart": ("niv_RU", "ru", "niv_RU", "ru_RU"),
    "mbart50": ("niv_RU", "ru", "niv_RU", "ru_RU"),
    "marian": ("niv", "ru", ">>niv<<", ">>rus<<"),
    "madlad": ("niv", "rus_Cyrl", "<2niv>", "<2ru>"),
    "mt5": ("niv", "ru", "<2niv>", None),
    "byt5": ("niv", "ru", "<2niv>", None),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    names = ("nllb", "m2m100", "mbart50", "marian", "madlad", "umt5", "qwen2")
    return {name: write_model(name, tmp_path_factory.mktemp(name), weights=False) for name in names}


def read(model, rows, scratch, *settings):
    data = write_lines(scratch / "rows.jsonl", rows)
    result = run(
        "muster-trainer",
        "inspect",
        data,
        "--model",
        model,
        "-o",
        "json",
        *set_flags(settings),
        check=False,
    )
    if result.returncode != 0:
        return result.stderr
    return [(row["model_source"], row["model_target"]) for row in json.loads(result.stdout)["rows"]]


@pytest.mark.parametrize(
    ("name", "given", "start"),
    [
        *[("nllb", given, "deu_Latn") for given in ("de", "deu", "DEU-latn", "de_DE", "German")],
        ("nllb", "zho-CN", "zho_Hans"),
        ("nllb", "zh-TW", "zho_Hant"),
        ("nllb", "ar", "arb_Arab"),
        ("m2m100", "deu_Latn", "__de__"),
        ("m2m100", "__no__", "__no__"),
        ("mbart50", "zho-CN", "zh_CN"),
        ("mbart50", "eng", "en_XX"),
        ("marian", "de", ">>deu<<"),
        ("madlad", "zh", "<2zh>"),
        ("madlad", "zho_Hant", "<2zh_Hant>"),
        ("umt5", "xyz", "<2xyz>"),
    ],
)
def test_an_ordinary_code_finds_the_models_tag(name, given, start, models, tmp_path):
    settings = ("data.source_language=en", f"data.target_language={given}")
    [(source, target)] = read(models[name], llama.pairs(1), tmp_path, *settings)
    assert (source if start[0] in "<>" else target).startswith(start)


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("nllb", "zh", "choose one of zho_Hans, zho_Hant"),
        ("nllb", "deu_Latm", "the nearest are deu_Latn"),
        ("nllb", "Germn", "the nearest are deu_Latn"),
        ("nllb", "rus_Latn", "the nearest are rus_Cyrl"),
        ("marian", "dut", "the nearest are deu"),
        ("madlad", "niv", "model.add_languages"),
        ("nllb", None, "set data.target_language"),
        ("marian", None, "set data.target_language"),
    ],
)
def test_any_other_is_refused(name, given, words, models, tmp_path):
    settings = ["data.source_language=en"] + [f"data.target_language={given}"] * bool(given)
    assert words in read(models[name], llama.pairs(1), tmp_path, *settings)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ([{"translation": {"en": "a", "de": "b", "ru": "b"}}], ()),
        (
            [
                {"source": "a", "target": "b", "src_lang": "en", "tgt_lang": to}
                for to in ("de", "ru")
            ],
            (),
        ),
        (
            [{"source": "a", "target": "b", "into": to} for to in ("de", "ru")],
            ("data.source_language=en", "data.target_language={into}"),
        ),
    ],
)
def test_each_row_may_name_its_own(rows, settings, models, tmp_path):
    assert read(models["nllb"], rows, tmp_path, *settings) == [
        ("eng_Latn a</s>", f"{tag} b</s>") for tag in ("deu_Latn", "rus_Cyrl")
    ]
    assert [source for source, _ in read(models["marian"], rows, tmp_path, *settings)] == [
        ">>deu<< a</s>",
        ">>rus<< a</s>",
    ]


def test_a_model_with_no_tags_is_told_through_its_prefix(models, tmp_path):
    settings = ("data.target_language=Nivkh", "data.prefix=into {target_language}: ")
    [(source, _)] = read(models["qwen2"], llama.pairs(1), tmp_path, *settings)
    assert source.startswith("into Nivkh: ")
    assert "data.prefix" in read(
        models["qwen2"], llama.pairs(1), tmp_path, "model.add_languages={niv: ru}"
    )


def nivkh(text):
    return text.replace("g", "ӷ").replace("k", "ӄ")


@pytest.mark.slow_except("nllb-False", "nllb-True", "marian-False", "mt5-False")
@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("name", NEW)
def test_a_new_language_and_its_characters_survive_in_the_export(name, trims, tmp_path):
    code, like, tag, like_tag = NEW[name]
    job = write_job(name, tmp_path)
    rows = [{"source": text, "target": nivkh(text)} for text in llama.sentences(24, most=2)]
    write_lines(tmp_path / "train.jsonl", rows)
    write_lines(
        tmp_path / "test.jsonl",
        [{"source": row["source"], "target": "ӿ" + row["target"]} for row in rows[:5]],
    )
    settings = (
        f"model.add_languages={{{code}: {like}}}",
        "model.add_characters=true",
        f"data.target_language={code}",
    )
    settings += (
        "data.test=test.jsonl",
        "data.validation=0",
        "data.group={target}",
        "generation.max_tokens=10",
        f"model.trim_vocabulary={trims}",
    )
    ours = train(job, tmp_path / "out", *settings, "train.steps=60")
    model, tokenizer = load(ours.model), AutoTokenizer.from_pretrained(ours.model)
    # A few of the tiny M2M100's longer pieces have no id, and no added character mends that.
    old = (
        AutoTokenizer.from_pretrained(json.loads(job.read_text())["model"]["from"])
        if name == "m2m100"
        else None
    )
    targets = [
        row["target"]
        for row in rows
        if not old or old.unk_token_id not in old(row["source"]).input_ids
    ]
    assert len(targets) > 20
    # M2M100Tokenizer has its list of target languages in its code, and one set of pieces.
    labels = tokenizer(**{"text" if name == "m2m100" else "text_target": targets}).input_ids
    assert tokenizer.batch_decode(labels, skip_special_tokens=True) == targets
    assert {"ӷ", "ӄ"} <= tokenizer.get_vocab().keys() or name == "byt5"
    assert "ӿ" not in tokenizer.get_vocab()
    assert tag in tokenizer.tokenize(f"{tag} a")
    assert len(tokenizer) <= model.config.vocab_size
    for row in ours.predictions:
        assert row["prediction"] == text_in_transformers(model, tokenizer, row["source"])
    asked = [row["source"] for row in rows[:5]]
    assert run("muster-trainer", "generate", "--model", ours.model, *asked).stdout.splitlines() == [
        row["prediction"] for row in ours.predictions
    ]

    if like_tag and not trims:
        still = load(
            train(
                job, tmp_path / "still", *settings, "train.learning_rate=0", "train.steps=1"
            ).model
        )
        before = load(tmp_path / "model")
        old = AutoTokenizer.from_pretrained(tmp_path / "model").convert_tokens_to_ids(
            [like_tag, "a"]
        )
        new = tokenizer.convert_tokens_to_ids([tag, "a"])
        assert torch.equal(
            still.get_input_embeddings().weight[new], before.get_input_embeddings().weight[old]
        )


def test_a_model_of_several_languages_is_asked_for_one(tmp_path):
    job = write_job("nllb", tmp_path)
    texts = llama.sentences(4, most=1)
    write_lines(
        tmp_path / "train.jsonl",
        [
            {"source": "a", "target": text, "to": to}
            for text, to in zip(texts, ("de", "ru") * 2, strict=True)
        ][:2],
    )
    settings = (
        "data.target_language={to}",
        "data.validation=0",
        "train.steps=150",
        "train.learning_rate=0.01",
    )
    exported = train(job, tmp_path / "out", *settings, "model.dropout=0").model
    assert "forced_bos_token_id" not in json.loads(
        (exported / "generation_config.json").read_text()
    )
    for to, text in zip(("de", "ru"), texts, strict=False):
        assert (
            run("muster-trainer", "generate", "--model", exported, "--to", to, "a").stdout
            == text + "\n"
        )
    assert (
        "data.target_language"
        in run("muster-trainer", "generate", "--model", exported, "a", check=False).stderr
    )


def test_a_t5_that_cant_spell_a_tag_is_not_given_one(tiny, tmp_path):
    told = "data.target_language=de"
    [(source, _)] = read(tiny.model, llama.pairs(1), tmp_path, told)
    assert source.startswith("translate to de")
    [(source, _)] = read(
        tiny.model, llama.pairs(1), tmp_path, told, "data.prefix=to {target_language} "
    )
    assert source.startswith("to de ")


def test_a_training_jobs_file_also_scores_the_model_that_it_starts_from(tmp_path):
    file = write_job("nllb", tmp_path)
    job = json.loads(file.read_text())
    job["data"].update(test=0.1, target_language="ru")
    file.write_text(json.dumps(job))
    settings = ("kind=evaluate", "generation.max_tokens=6")
    russian = train(file, tmp_path / "russian", *settings)
    job["model"].update(
        add_languages={"niv_Cyrl": "ru", "sah_Cyrl": "ru"},
        add_characters=True,
        lora={"rank": 2},
        trim_vocabulary=True,
    )
    job["data"]["target_language"] = "niv_Cyrl"
    file.write_text(json.dumps(job))
    log = run(
        "muster-trainer", "run", file, "--output", tmp_path / "new", *set_flags(settings)
    ).stderr
    assert "no row is in sah_Cyrl" in log
    assert [row["prediction"] for row in Trained(tmp_path / "new").predictions] == [
        row["prediction"] for row in russian.predictions
    ]
