"""Time and peak memory to read, tokenise and split a Parquet file, and one ten times its size."""

import argparse
import contextlib
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import BIN
from transformers import AutoConfig, AutoTokenizer


def write_rows(path: Path, lines: list[str], count: int) -> None:
    """Rows that all differ, made of the given lines."""
    generator = random.Random(0)
    schema = pa.schema({"prompt": pa.string(), "response": pa.string()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, count, 10_000):
            numbers = range(start, min(start + 10_000, count))
            prompts = [f"{number} {generator.choice(lines)}" for number in numbers]
            writer.write_table(
                pa.table([prompts, generator.choices(lines, k=len(prompts))], schema=schema)
            )


def measure_muster(path: Path, model: Path) -> tuple[float, float]:
    """Returns seconds and megabytes."""
    settings = ["--set=data.validation=0.1", "--set=data.deduplicate=exact"]
    command = [str(BIN / "muster-trainer"), "inspect", str(path), f"--model={model}", *settings]
    environment = {**os.environ, "MUSTER_DATA_CACHE": str(path.with_suffix(".cache"))}
    start, kilobytes = time.monotonic(), 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        # Not getrusage, whose figure would start from this process's own.
        while process.poll() is None:
            with contextlib.suppress(OSError):
                if found := re.search(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                ):
                    kilobytes = int(found[1])
            time.sleep(0.01)
    if process.returncode != 0:
        raise RuntimeError("muster-trainer failed")
    return time.monotonic() - start, kilobytes / 1000


def measure_peer(path: Path, model: Path) -> float:
    """Only tokenises, in batches and on every core, and keeps nothing."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    start = time.monotonic()
    for batch in pq.ParquetFile(path).iter_batches(1000):
        for column in batch.columns:
            tokenizer(
                column.to_pylist(), truncation=True, max_length=512, return_attention_mask=False
            )
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="text files, a sentence on each line")
    parser.add_argument("--rows", type=int, default=174_000, help="of the smaller file")
    parser.add_argument("--model", default="google/flan-t5-small", help="whose tokenizer to use")
    arguments = parser.parse_args()
    lines = [line for path in arguments.text for line in path.read_text().splitlines() if line]
    with tempfile.TemporaryDirectory() as name:
        model = Path(name)
        AutoTokenizer.from_pretrained(arguments.model).save_pretrained(model)
        AutoConfig.from_pretrained(arguments.model).save_pretrained(model)
        print("| rows | first time | peak memory | cached | Transformers' tokenizer alone |")
        for count in (arguments.rows, 10 * arguments.rows):
            write_rows(path := model / f"{count}.parquet", lines, count)
            (seconds, memory), (again, _) = measure_muster(path, model), measure_muster(path, model)
            peer = measure_peer(path, model) if count == arguments.rows else None
            compared = f"{peer:.1f} s, {peer / seconds:.1f} times as long" if peer else ""
            print(
                f"| {count:,} | {seconds:.1f} s | {memory:.0f} MB | {again:.1f} s | {compared} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
