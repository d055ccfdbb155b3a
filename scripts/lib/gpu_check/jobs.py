"""The files of a job that needs no download."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SPECIAL_PIECES = ["<pad>", "</s>", "<unk>"]


def write_files(
    folder: Path,
    config: dict[str, Any],
    pieces: list[str],
    keys: dict[str, Any],
    pairs: Iterable[tuple[str, str]],
) -> Path:
    """The model starts from random weights. `pieces` must begin with SPECIAL_PIECES."""
    files = {
        "config.json": config,
        "tokenizer.json": {
            "added_tokens": [{"id": 1, "content": "</s>", "special": True}],
            "model": {"type": "Unigram", "unk_id": 2, "vocab": [[each, -1] for each in pieces]},
        },
        "job.yaml": {
            "model": {"from": ".", "init": "random"},
            "data": {"train": "train.jsonl", "validation": 0},
            **keys,
        },
    }
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    with (folder / "train.jsonl").open("w") as file:
        for source, target in pairs:
            print(json.dumps({"source": source, "target": target}), file=file)
    return folder / "job.yaml"
