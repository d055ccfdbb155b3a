"""Files as other tools write them, each read as its author meant it, or with a warning."""

import bz2
import csv
import gzip
import json
import lzma
import pickle
import tarfile
import zipfile

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from support import llama
from support.programs import inspect, run, set_flags, write_lines

datasets.disable_progress_bars()

PAIRS = [(f'It\'s day {i}, "they" say.', f"Es ist Tag {i}; so heißt es…") for i in range(12)]
FRAME = pd.DataFrame(PAIRS, columns=["source", "target"])
CHATS = [
    [{"role": "user", "content": f"{a}\n\\"}, {"role": "assistant", "content": b}] for a, b in PAIRS
]


def read(data, *overrides, flags=()):
    found = inspect(data, "--rows", 999, *flags, *set_flags(overrides))
    found["pairs"] = [(row["source"], row["target"]) for row in found["rows"]]
    found["said"] = " ".join(found["warnings"])
    return found


def refusal(data, *overrides):
    result = run("muster-trainer", "inspect", data, *set_flags(overrides), check=False)
    assert result.returncode == 2, result.stdout
    return result.stderr


@pytest.fixture
def rows(tmp_path):
    return lambda given, *overrides: read(write_lines(tmp_path / "d.jsonl", given), *overrides)


def as_lines():
    return FRAME.to_json(orient="records", lines=True).encode()


def wrapped(rows):
    return json.dumps({"data": rows, "version": {"of": [1]}}, indent=1)


def write_tmx(path):
    units = "".join(
        f'<tu><tuv xml:lang="de"><seg>{b}</seg></tuv>\n<tuv xml:lang="en"><note>no</note>'
        f"<seg><bpt i='1'>&lt;b></bpt>{a[:4]}<ept i='1'>&lt;/b></ept>"
        f"<hi>{a[4:]}</hi></seg></tuv></tu>"
        for a, b in PAIRS
    )
    head = '<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    path.write_text(f'{head}<tmx><header srclang="EN"/><body>{units}</body></tmx>', "utf-16")


def write_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Field notes, spring"])
    book.active.append([])
    book.active.append([None, "English", "German"])
    for a, b in PAIRS:
        book.active.append([None, CellRichText(a[:4], TextBlock(InlineFont(b=True), a[4:])), b])
    book.save(path)


def save_and_map(path):
    datasets.Dataset.from_pandas(FRAME).save_to_disk(path)
    datasets.load_from_disk(path).map(lambda row: row)
    assert list(path.glob("cache-*.arrow"))


def tab_separated(cells):
    lines = ["\t".join(cells(i, a, b)) + "\n" for i, (a, b) in enumerate(PAIRS)]
    return lambda path: path.write_text("".join(lines))


def headed(*names):
    return lambda path: pd.DataFrame(PAIRS, columns=names).to_csv(path)


RECORDS = FRAME.to_dict("records")
WRITERS = {
    "d.jsonl.bz2": lambda path: path.write_bytes(bz2.compress(as_lines(), 1)),
    "two.jsonl.xz": lambda path: path.write_bytes(
        lzma.compress(as_lines()[:99]) + lzma.compress(as_lines()[99:])
    ),
    "d.csv.xz": FRAME.to_csv,
    "d.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "all.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False, quoting=csv.QUOTE_ALL),
    "unmarked.csv": lambda path: FRAME.to_csv(path, index=False, encoding="utf-16-le"),
    **{
        f"{orient}.json": lambda path, orient=orient: FRAME.to_json(path, orient=orient)
        for orient in ("columns", "index", "split", "table", "records", "values")
    },
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "joined.json": lambda path: path.write_text(wrapped(RECORDS[:5]) + wrapped(RECORDS[5:])),
    "arrays.json": lambda path: path.write_text(
        f"{json.dumps(RECORDS[:5])}\n{json.dumps(RECORDS[5:])}\n"
    ),
    "later.json": lambda path: path.write_text(json.dumps({"version": 2, "pairs": RECORDS})),
    "pandas.xlsx": FRAME.to_excel,
    "notes.xlsx": write_workbook,
    "memory.tmx": write_tmx,
    "saved": save_and_map,
    "anki.txt": tab_separated(lambda i, a, b: [a, b, f"CC-BY 2.0 (France) #{i}"]),
    "tatoeba.tsv": tab_separated(lambda i, a, b: [str(i + 1), a, str(i + 90), b]),
    "challenge.txt": tab_separated(lambda i, a, b: ["eng", "deu", a, b]),
    "codes.csv": headed("eng_Latn", "deu_Latn"),
    "words.csv": headed("English sentence", "German sentence"),
    "native.csv": headed("English", "Deutsch"),
    "roles.csv": lambda path: FRAME[["target", "source"]].to_csv(
        path, header=["Target (DE)", "Source (EN)"], index=False
    ),
    "counted.csv": lambda path: pd.DataFrame(PAIRS).to_csv(path),
    "src.csv": headed("SRC", "TGT"),
    "text.csv": headed("source_text", "target_text"),
    "bytes.parquet": lambda path: pq.write_table(
        pa.Table.from_pandas(FRAME.assign(sha=[b"\xff\xfe"] * 12)), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_gives_the_same_pairs_and_no_warning(name, tmp_path):
    WRITERS[name](tmp_path / name)
    found = read(tmp_path / name)
    assert (found["pairs"], found["warnings"]) == (PAIRS, [])


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pd.DataFrame({"messages": CHATS}).to_csv(path.with_suffix(".csv")),
        lambda path: datasets.Dataset.from_dict({"messages": CHATS}).to_csv(
            path.with_suffix(".csv")
        ),
        lambda path: pq.write_table(
            pa.table(
                {
                    "messages": pa.ListArray.from_arrays(
                        range(0, 25, 2),
                        pa.array([json.dumps(each) for chat in CHATS for each in chat], pa.json_()),
                    )
                }
            ),
            path.with_suffix(".parquet"),
        ),
    ],
    ids=["pandas", "datasets", "json in parquet"],
)
def test_turns_that_a_table_holds_as_text(write, tmp_path):
    write(tmp_path / "chats")
    assert read(tmp_path)["pairs"] == [(f"User: {a}\n\\", b) for a, b in PAIRS]


def test_a_workbook_names_the_sheets_that_it_leaves(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "d.xlsx") as book:
        FRAME.to_excel(book, sheet_name="First")
        pd.DataFrame({"source": ["sum"], "target": [0.1 + 0.2]}).to_excel(book, sheet_name="Sums")
    assert '"Sums"; name one with data.sheet' in read(path)["said"]
    assert read(path, "data.sheet=sums")["pairs"] == [("sum", "0.3")]


def test_an_archive_is_called_what_it_is(tmp_path):
    (inner := tmp_path / "d.jsonl").write_bytes(as_lines())
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.write(inner)
    with tarfile.open(tmp_path / "d.tar.xz", "w:xz") as archive:
        archive.add(inner)
    (tmp_path / "d.pkl.gz").write_bytes(gzip.compress(pickle.dumps(RECORDS)))
    (tmp_path / "d.xliff").write_text('<?xml version="1.0"?><xliff/>')
    kinds = {"zip": "zip archive", "tar.xz": "tar archive", "pkl.gz": "pickle", "xliff": "XML"}
    for suffix, words in kinds.items():
        assert words in refusal(tmp_path / f"d.{suffix}")


def test_quotes_in_a_tsv_file_are_text_unless_it_needs_them(tmp_path):
    (path := tmp_path / "d.tsv").write_text('Go on.\tWeiter.\n"Sit down!"\t"Setz dich!"\n')
    assert read(path)["pairs"][1] == ('"Sit down!"', '"Setz dich!"')
    assert read(path, "data.quotes=true")["pairs"][1] == ("Sit down!", "Setz dich!")


def test_a_name_outranks_a_guess_and_a_key_outranks_both(tmp_path):
    lines = ["First, it rained, hard.", "Images, text, and sound.", "Then, at last, sun."]
    (path := tmp_path / "prose.txt").write_text("\n".join(lines))
    assert [text for _, text in read(path, "train.objective=text")["pairs"]] == lines
    path.write_text("a:b\nc:d\n")
    assert read(path, "data.delimiter=:")["pairs"] == [("a", "b"), ("c", "d")]
    (path := tmp_path / "d.csv").write_text("source,target\n")
    assert read(path, "data.format=text", "kind=generate")["pairs"] == [("source,target", "")]


@pytest.mark.parametrize(
    ("text", "pairs", "warning"),
    [
        ("English,Twi\nwater,nsuo\n", [("water", "nsuo")], ""),
        ("dog,Hund\nso,so\nhouse,Haus\n", [("dog", "Hund"), ("so", "so"), ("house", "Haus")], ""),
        ("Nivkh,Russian\nqan,собака\n", [("Nivkh", "Russian"), ("qan", "собака")], "data.header"),
        ("src,mt,ref\nyes,jo,ja\n", [("yes", "ja")], "none of these: mt"),
        ("7,One.\n8,Two.\n9,Six.\n", [("7", "One."), ("8", "Two."), ("9", "Six.")], "are ids"),
    ],
)
def test_short_rows_are_read_rightly_or_with_a_warning(text, pairs, warning, tmp_path):
    (path := tmp_path / "d.csv").write_text(text)
    found = read(path)
    assert found["pairs"] == pairs
    assert warning in found["said"] if warning else found["warnings"] == []


def test_what_is_no_language_is_not_translated_into(rows):
    texts = {"language_pair": "de-en", "de": "ja", "en": "yes", "ref_en": "yeah", "kiwi": 0.8}
    found = rows([{"translation": texts}])
    assert (found["pairs"], "ref_en" in found["said"]) == ([("ja", "yes")], True)
    texts = {"en": "yes", "mt": "jo", "de": "ja"}
    for row in (texts, {"translation": texts}):
        found = rows([row], "data.ignore=[mt]")
        assert (found["pairs"], found["warnings"]) == ([("yes", "ja")], [])


def test_a_header_that_one_file_shows_holds_for_the_others(tmp_path):
    (tmp_path / "a.csv").write_text("Frage,Antwort\n" + "Was denn?,Nichts.\n" * 12)
    (tmp_path / "b.csv").write_text("Frage,Antwort\nWer,Ich\n")
    assert (
        len(
            read(tmp_path / "*.csv", "data.source={1}", "data.target={2}", "data.header=false")[
                "pairs"
            ]
        )
        == 15
    )
    assert 'source: "{Frage}", target: "{Antwort}"' in refusal(tmp_path / "*.csv")
    assert (
        len(read(tmp_path / "*.csv", "data.source={Frage}", "data.target={Antwort}")["pairs"]) == 13
    )


def test_columns_that_belong_in_the_prompt_get_there(rows):
    asked = {"question": "When?", "answer": "1820"}
    assert rows([{"context": "Built in 1820.", **asked}])["pairs"] == [
        ("Built in 1820.\n\nWhen?", "1820")
    ]
    orca = {"id": 1, "system_prompt": "Be brief.", "question": "When?", "response": "1820"}
    assert rows([orca])["pairs"] == [("System: Be brief.\nUser: When?", "1820")]
    alpaca = {"instruction": "Sort.", "input": [2, 1], "output": "1, 2"}
    assert rows([alpaca])["pairs"] == [("Sort.\n\n[2,1]", "1, 2")]
    assert rows([{"source": "forum", **asked}], "data.target=In {answer}")["pairs"] == [
        ("When?", "In 1820")
    ]


def test_whatever_goes_unused_is_named_with_the_key_that_dismisses_it(rows):
    turns = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {}}, "What is it?"]},
        {"role": "assistant", "content": "A pear.", "reasoning_content": "It is green."},
    ]
    given = [{"messages": turns, "id": 1}, {"messages": turns, "hint": "fruit", "doc_id": 2}]
    said = rows(given)["said"]
    assert all(word in said for word in ("hint", "image_url", "reasoning_content", "data.ignore"))
    assert "doc_id" not in said
    assert rows(given, "data.ignore=[hint, image_url, reasoning_content]")["warnings"] == []


@pytest.mark.parametrize(
    "reply",
    [
        {"content": [{"type": "text", "value": "A pear."}]},
        {"content": [{"type": "output_text", "text": "A pear."}]},
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A pear."}]},
        {"content": [{"type": "text", "content": "A pear."}]},
        {"parts": [{"text": "A pear."}]},
    ],
)
def test_parts_in_each_spelling(reply, rows):
    turns = [{"role": "user", "content": "A fruit?"}, {"role": "model", **reply}]
    assert rows([{"messages": turns}])["pairs"] == [("User: A fruit?", "A pear.")]


def talk(reply, **marks):
    return [
        {"role": "user", "content": "A fruit?"},
        {"role": "assistant", "content": reply, **marks},
    ]


GOOD = {"prompt": "A fruit?", "completion": "A pear."}
BAD = {**GOOD, "completion": "A brick."}


@pytest.mark.parametrize(
    "given",
    [
        [{**BAD, "label": False}, {**GOOD, "label": True}],
        [{**BAD, "label": "False"}, {**GOOD, "label": "True"}],
        [{**BAD, "label": 0}, {**GOOD, "label": 1}],
        [{"messages": talk("A brick."), "kto_tag": False}, {"messages": talk("A pear.")}],
        *(
            [{"messages": talk("A brick.", **mark)}, {"messages": talk("A pear.")}]
            for mark in ({"weight": 0.0}, {"loss_weight": 0}, {"train": False}, {"masked": True})
        ),
        [{"prompt": "A fruit?", "chosen": "A pear.", "rejected": "A brick."}],
        [{"chosen": talk("A pear."), "rejected": talk("A brick.")}],
        [
            {
                key: f"\n\nHuman: A fruit?\n\nAssistant: A {word}."
                for key, word in (("chosen", "pear"), ("rejected", "brick"))
            }
        ],
        [
            {
                "conversations": [*talk("A brick."), talk("")[0]],
                "chosen": {"from": "gpt", "value": "A pear."},
                "rejected": {"from": "gpt", "value": "A brick."},
            }
        ],
    ],
)
def test_a_bad_reply_is_never_trained_and_that_is_said(given, rows):
    found = rows(given, "data.replies=every")
    assert [target for _, target in found["pairs"]] == ["A pear."]
    assert "left out" in found["said"]


def test_a_class_numbered_zero_is_no_bad_reply(rows):
    assert rows([{"input": "Dull.", "output": "negative", "label": 0}])["examples"] == 1


def test_answers_are_all_of_one_kind(tmp_path):
    questions = [(["1", "2", "3"], 2), (["1", "2", "3"], 1), (["10", "20", "30"], 0)]

    def write(count, offset=0):
        table = [(i, json.dumps(each), place + offset) for i, (each, place) in enumerate(questions)]
        frame = pd.DataFrame(table[:count], columns=["question", "choices", "answer"])
        frame.to_csv(path := tmp_path / "d.csv", index=False)
        return path

    for offset, words in ((0, "from 0"), (1, "from 1")):
        found = read(write(3, offset))
        assert [target for _, target in found["pairs"]] == ["3", "2", "10"]
        assert (words in found["reading"], found["warnings"]) == (True, [])
    assert "set data.answers" in read(write(2))["said"]
    assert [target for _, target in read(write(2), "data.answers=text")["pairs"]] == ["2", "1"]


def test_advice_names_columns_only_if_no_others_could_be_meant(tmp_path):
    write_lines(
        path := tmp_path / "d.jsonl",
        [{"ask": "A fruit?", "yes": "A pear.", "nay": "A very long brick."}],
    )
    assert 'source: "{COLUMN}"' in refusal(path)


def test_an_unused_column_cannot_fail_a_file(tmp_path):
    (path := tmp_path / "d.csv").write_bytes(b"source,target,note\na,b,caf\xe9\n")
    assert read(path)["pairs"] == [("a", "b")]
    assert 'column "note" is not UTF-8' in refusal(path, "data.source={note}")


def write_job(folder, model, **data):
    job = {"model": {"from": str(model)}, "data": {"validation": 0, **data}}
    (path := folder / "job.yaml").write_text(yaml.safe_dump(job))
    return path


def test_one_direction_holds_for_every_file(tiny, tmp_path):
    write_lines(tmp_path / "a.jsonl", [{"translation": {"de": "ja", "en": "yes"}}])
    (tmp_path / "b.tsv").write_text("English\tdeu\nno\tnein\n")
    job = write_job(tmp_path, tiny.model, train="a.jsonl", test="b.tsv")

    def sides(*overrides):
        found = read(job, *overrides)
        return [row["target"] for row in found["rows"] + found["test_rows"]], found["reading"]

    targets, reading = sides()
    assert (targets, reading.count("de->en")) == (["yes", "no"], 2)
    for override in ("data.source_language=en", "data.prefix=translate English to German: "):
        targets, reading = sides(override)
        assert (targets, reading.count("en->de")) == (["ja", "nein"], 2)


def test_one_prefix_holds_for_every_file(tiny, tmp_path):
    for name in ("train.en", "train.de", "train.fr", "test.eng", "test.deu"):
        (tmp_path / name).write_text(f"{name}\n")
    for train in (
        "train.en -> train.{de,fr}",
        "train.en <-> train.de",
        ["train.en -> train.de", "train.en -> train.fr"],
    ):
        job = write_job(tmp_path, tiny.model, train=train, test="test.eng -> test.deu")
        asked = "translate to de: test.eng"
        assert read(job)["test_rows"][0]["source"] == asked
        assert read(job, "kind=evaluate")["rows"][0]["source"] == asked
    job = write_job(tmp_path, tiny.model, train="train.en -> train.de", test="test.deu -> test.eng")
    assert "directions that training lacks: de->en" in read(job)["said"]


def test_warnings_go_by_what_is_done_to_the_outputs(tiny, tmp_path):
    write_lines(path := tmp_path / "d.jsonl", [{"source": "a " * 200, "target": "a < b"}])
    said = read(path, flags=("--model", tiny.model))["said"]
    assert "100% of the outputs have an unknown token" in said
    assert "lacks <; set model.add_characters" in said
    said = read(path, "data.prefix=<bt> ", flags=("--model", tiny.model))["said"]
    assert 'part of the prefix "<bt> " is unknown' in said


def test_a_start_from_cached_data_never_loads_arrow(tiny, tmp_path):
    FRAME.to_csv(path := tmp_path / "d.csv.gz")

    def loads_arrow(output):
        flags = set_flags((f"data.train={path}", "train.steps=1"))
        env = {"LD_DEBUG": "files", "MUSTER_DATA_CACHE": str(tmp_path / "cache")}
        result = run(
            "muster-trainer", "run", tiny.file, "--output", tmp_path / output, *flags, env=env
        )
        return "libarrow" in result.stderr

    assert (loads_arrow("first"), loads_arrow("second")) == (True, False)


def test_special_tokens_that_a_text_brings_are_not_added_again(tmp_path):
    specials = ("<|im_start|>", "<|im_end|>")
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    llama.write_model(model := tmp_path / "model", template, specials)

    def tokens(row):
        found = read(write_lines(tmp_path / "d.jsonl", [row]), flags=("--model", model))
        return found["rows"][0]["model_source"] + found["rows"][0]["model_target"], found["said"]

    clean, _ = tokens({"prompt": "hi", "completion": "ho"})
    prompt = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    text, said = tokens({"prompt": prompt, "completion": "ho<|im_end|>"})
    assert (text, "data.chat_format: none" in said) == (clean, True)
    clean, _ = tokens({"text": "hi"})
    assert tokens({"text": clean})[0] == clean
