"""Flan-T5-small with four beams against CTranslate2, in fp32 and in int8."""

import importlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import sacrebleu
import torch
from harness import BIN
from stepping import show
from transformers import AutoTokenizer
from workloads import DATA, FLAN, download

PREFIX = "translate English to German: "
BATCH, BEAMS, MOST_TOKENS = 16, 4, 96


def ctranslate2(folder: Path) -> Any:
    install = ["install", "--quiet", "--no-deps", "--root-user-action=ignore", "ctranslate2==4.9.5"]
    subprocess.run([sys.executable, "-m", "pip", *install, f"--target={folder}"], check=True)
    sys.path.append(str(folder))
    return importlib.import_module("ctranslate2")


def with_muster(job: Path, output: Path, precision: str) -> tuple[list[str], float]:
    """The texts, and the whole job's seconds, with its start and each text's log-probability."""
    flags = [f"--output={output}", f"--set=generation.precision={precision}"]
    begin = time.perf_counter()
    subprocess.run(
        [str(BIN / "muster-trainer"), "run", job, *flags], check=True, capture_output=True
    )
    seconds = time.perf_counter() - begin
    rows = map(json.loads, (output / "predictions.jsonl").read_text().splitlines())
    return [row["prediction"] for row in rows], seconds


def with_peer(translator: Any, tokenizer: Any, sources: list[str]) -> tuple[list[str], float]:
    pieces = [tokenizer.convert_ids_to_tokens(tokenizer.encode(PREFIX + each)) for each in sources]
    begin = time.perf_counter()
    found = translator.translate_batch(
        pieces, max_batch_size=BATCH, beam_size=BEAMS, max_decoding_length=MOST_TOKENS
    )
    seconds = time.perf_counter() - begin
    ids = [tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in found]
    return tokenizer.batch_decode(ids, skip_special_tokens=True), seconds


def translating(folder: Path, lines: int) -> None:
    library = ctranslate2(folder / "packages")
    model = download(FLAN, folder / "flan")
    library.converters.TransformersConverter(str(model)).convert(str(folder / "converted"))
    tokenizer = AutoTokenizer.from_pretrained(model)
    english, german = (
        (DATA / f"parallel/ntrex.{name}.txt").read_text().splitlines()[:lines]
        for name in ("eng", "deu")
    )
    (folder / "sources.jsonl").write_text(
        "".join(json.dumps({"source": PREFIX + each}) + "\n" for each in english)
    )
    # CTranslate2 ends a search once it has as many texts as beams.
    search = {
        "beams": BEAMS,
        "batch_size": BATCH,
        "max_tokens": MOST_TOKENS,
        "early_stopping": True,
    }
    job = {"kind": "generate", "model": {"from": str(model)}, "generation": search}
    (folder / "job.yaml").write_text(json.dumps(job | {"data": {"test": "sources.jsonl"}}))
    for ours, theirs in (("auto", "float32"), ("int8", "int8")):
        translator = library.Translator(
            str(folder / "converted"), compute_type=theirs, intra_threads=torch.get_num_threads()
        )
        sides = {
            "Muster": with_muster(folder / "job.yaml", folder / ours, ours),
            "CTranslate2": with_peer(translator, tokenizer, english),
        }
        print(f" {theirs}")
        for name, (texts, seconds) in sides.items():
            show(f"{name}'s chrF", [sacrebleu.corpus_chrf(texts, [german]).score], "")
            show(f"{name}'s lines a second", [len(texts) / seconds], "")
        show("speed", [sides["CTranslate2"][1] / sides["Muster"][1]])
