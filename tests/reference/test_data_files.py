"""Files written by other libraries, and real data sets as they are published."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.needs import hub_file, shared_data
from support.programs import inspect, read_lines, run, train, write_lines

ROWS = [{"source": f'{i}: "quoted", 字; tab\tline\nbreak', "target": f"é{i}"} for i in range(2500)]


def pairs(data, *flags):
    return inspect(data, "--rows", 10**6, *flags)["rows"]


def write_csv(path):
    with path.open("w", newline="", encoding="utf-16") as file:
        writer = csv.DictWriter(
            file, ["source", "target"], delimiter="\t" if path.suffix == ".tsv" else ";"
        )
        writer.writeheader()
        writer.writerows(ROWS)


def write_arrow(path, kind):
    table = pa.Table.from_pylist(ROWS)
    with kind(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=700)


def write_compressed(path, compress):
    """In two members, as `cat a.gz b.gz` gives."""
    text = write_lines(path, ROWS).read_bytes()
    path.write_bytes(compress(text[:1000]) + compress(text[1000:]))


WRITERS = {
    "d.json": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "d.csv": write_csv,
    "d.tsv": write_csv,
    "d.parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=999),
    "zstd.parquet": lambda path: pq.write_table(
        pa.Table.from_pylist(
            ROWS,
            pa.schema(
                {"source": pa.large_string(), "target": pa.dictionary(pa.int32(), pa.string())}
            ),
        ),
        path,
        compression="zstd",
    ),
    "stream.arrow": lambda path: write_arrow(path, pa.ipc.new_stream),
    "file.arrow": lambda path: write_arrow(path, pa.ipc.new_file),
    "d.jsonl.gz": lambda path: write_compressed(path, gzip.compress),
    "d.jsonl.zst": lambda path: write_compressed(
        path, lambda data: pa.compress(data, "zstd", asbytes=True)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert pairs(tmp_path / name) == ROWS


@pytest.mark.parametrize("name", ["d.json", "d.parquet", "file.arrow", "d.jsonl.gz", "d.jsonl.zst"])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    result = run("muster-trainer", "inspect", path, check=False)
    assert result.returncode == 2
    assert name in result.stderr


def test_folders_globs_and_templates(tmp_path):
    write_lines(tmp_path / "a.jsonl", [{"q": "¿Qué?", "n": 7, "language": "Spanish"}])
    (tmp_path / "b.csv").write_text("q,n,language\n{n},何,Japanese\n")
    (tmp_path / "README.txt").write_text("About these files")
    for data in (tmp_path, tmp_path / "[ab].*"):
        found = inspect(data, "--source", "{{{language}}} {q}", "--target", "{n}")
        assert (found["layout"], found["languages"]) == ("template", {"Japanese": 1, "Spanish": 1})
        assert found["rows"] == [
            {"source": "{Spanish} ¿Qué?", "target": "7"},
            {"source": "{Japanese} {n}", "target": "何"},
        ]


def test_line_aligned_files_and_plain_text(tiny, tmp_path):
    (english := tmp_path / "en.txt").write_text("one, two\nthree\n")
    (german := tmp_path / "de.txt").write_text("eins, zwei\r\ndrei")
    assert pairs(f"{english} -> {german}") == [
        {"source": "one, two", "target": "eins, zwei"},
        {"source": "three", "target": "drei"},
    ]
    written = train(
        tiny.file,
        tmp_path / "out",
        "kind=generate",
        f"data.test={english}",
        "generation.max_tokens=2",
    )
    assert [row["source"] for row in written.predictions] == ["one, two", "three"]
    german.write_text("eins, zwei\n")
    assert (
        "de.txt" in run("muster-trainer", "inspect", f"{english} -> {german}", check=False).stderr
    )


@pytest.mark.parametrize("lists_as_text", [False, True])
def test_m2lingual(lists_as_text, tmp_path):
    def row(seed, prompt, turns):
        talk = [
            {"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)
        ]
        return {
            "id": 1,
            "no_of_turns": 9,
            "language": "Welsh",
            "task": "qa",
            "seed_prompt": seed,
            "evolved_user_prompt": prompt,
            "output_assistant_reply": "reply",
            "conversation": (json.dumps(talk) if lists_as_text else talk) if talk else None,
        }

    table = [
        row("s", "a", ["a", "b", "c", "d"]),
        row("s", "e", []),
        row("t", None, []),
        row("u", "", []),
    ]
    pq.write_table(pa.Table.from_pylist(table), path := tmp_path / "full_data.parquet")
    found = inspect(path, "--rows", 9, "--set", "data.replies=every")
    assert (found["layout"], found["languages"], found["tasks"]) == (
        "m2lingual",
        {"Welsh": 5},
        {"qa": 5},
    )
    assert [(each["source"], each["target"]) for each in found["rows"]] == [
        (f"[LANGUAGE: Welsh] [TASK: qa]\nUser: {source}", target)
        for source, target in [
            ("a", "b"),
            ("a\nAssistant: b\nUser: c", "d"),
            ("e", "reply"),
            ("t", "reply"),
            ("u", "reply"),
        ]
    ]
    for seed in range(8):
        held = ["--set", "data.validation=0.5", "--set", f"data.split_seed={seed}"]
        trained = {each["target"] + each["source"][-1] for each in pairs(path, *held)}
        assert trained in (
            {"dc", "replye"},
            {"replyt", "replyu"},
            {"dc", "replye", "replyt"},
            {"dc", "replye", "replyu"},
        )


def test_published_files_need_no_settings():
    folder = shared_data() / "formats"

    def targets(name, *flags):
        return [row["target"] for row in pairs(folder / name, *flags)]

    alpaca = json.loads((folder / "alpaca_oasst_zh.json").read_text())
    assert targets("alpaca_oasst_zh.json") == [row["output"] for row in alpaca]
    sharegpt = json.loads((folder / "sharegpt_fastchat.json").read_text())
    assert targets("sharegpt_fastchat.json") == [
        row["conversations"][-1]["value"] for row in sharegpt
    ]
    messages = [
        turn for row in read_lines(folder / "openai_chat_sgd.jsonl") for turn in row["messages"]
    ]
    assert targets("openai_chat_sgd.jsonl", "--set", "data.replies=every") == [
        turn["content"] for turn in messages if turn["role"] == "assistant"
    ]
    lines = (folder / "mgsm_de.tsv").read_text().splitlines()
    assert [f"{row['source']}\t{row['target']}" for row in pairs(folder / "mgsm_de.tsv")] == lines


def test_published_files_that_take_templates():
    folder = shared_data() / "formats"
    with (folder / "nusax_mt_valid.csv").open(newline="") as file:
        expected = [
            {"source": row["english"], "target": row["ngaju"]} for row in csv.DictReader(file)
        ]
    assert (
        pairs(folder / "nusax_mt_valid.csv", "--source", "{english}", "--target", "{ngaju}")
        == expected
    )
    languages = ["--set", "data.source_language=en", "--set", "data.target_language=ngaju"]
    assert pairs(folder / "nusax_mt_valid.csv", *languages) == expected
    assert pairs(
        folder / "gsm8k_test_32.parquet", "--source", "{prompt}", "--target", "{extra_info.answer}"
    ) == [
        {"source": "User: " + row["prompt"][0]["content"], "target": row["extra_info"]["answer"]}
        for row in pq.read_table(folder / "gsm8k_test_32.parquet").to_pylist()
    ]


def test_inspect_warns_of_the_scripts_that_a_model_cannot_read():
    hub_file("google/flan-t5-small")
    found = inspect(
        shared_data() / "instruct/xquad_10lang.jsonl", "--model", "google/flan-t5-small"
    )
    assert set(found["languages"].values()) == {317}
    assert (
        found["unknown_token_share"]["English"] < 0.01 < 0.3 < found["unknown_token_share"]["Hindi"]
    )
    assert any("unknown" in text and "Thai" in text for text in found["warnings"])
    assert any("input truncated to 512" in text for text in found["warnings"])
    assert "<unk>" in found["rows"][0]["model_source"]


def test_inspect_warns_of_references_that_a_normaliser_puts_out_of_reach(tmp_path):
    hub_file("google/flan-t5-small")
    data = write_lines(tmp_path / "d.jsonl", [{"source": "Wait…", "target": "Warte\uff0c bitte…"}])
    flags = ["--model", "google/flan-t5-small"]
    assert "scores.normalize: nfkc" in inspect(data, *flags)["warnings"][0]
    assert inspect(data, *flags, "--set", "scores.normalize=nfkc")["warnings"] == []
