"""The peer: Transformers set up as an expert would, on text that was tokenised before.

STEPS holds a list of steps, each a list of [source ids, target ids]. Each step appends a line to
METRICS. With WORLD_SIZE above 1 it runs under DDP, and each rank takes every Nth example.
"""

import argparse
import ctypes
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

Example = list[list[int]]


def pad(rows: list[list[int]], filler: int, length: int | None) -> Any:
    length = length or max(map(len, rows))
    return torch.tensor([row + [filler] * (length - len(row)) for row in rows])


def collate(examples: list[Example], options: argparse.Namespace) -> dict[str, Any]:
    sources, targets = ([example[side] for example in examples] for side in (0, 1))
    batch = {
        "input_ids": pad(sources, 0, options.pad[0]),
        "attention_mask": pad([[1] * len(row) for row in sources], 0, options.pad[0]),
        "labels": pad(targets, -100, options.pad[1]),
    }
    return {key: value.to(options.device) for key, value in batch.items()}


def collate_documents(examples: list[Example], options: argparse.Namespace) -> dict[str, Any]:
    """They are equally long, so they need no mask, and attention can take its fastest path."""
    ids = torch.tensor([source + target for source, target in examples]).to(options.device)
    return {"input_ids": ids, "labels": ids}


def load_model(options: argparse.Namespace) -> Any:
    config = AutoConfig.from_pretrained(options.model)
    if not config.is_encoder_decoder:
        if not options.random:
            return AutoModelForCausalLM.from_pretrained(
                options.model, attn_implementation="sdpa", dtype=torch.float32
            ).to(options.device)
        with torch.device(options.device):
            return AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    if config.model_type == "m2m_100":
        config.dropout = config.attention_dropout = options.dropout
        return AutoModelForSeq2SeqLM.from_pretrained(
            options.model, config=config, attn_implementation="sdpa"
        ).to(options.device)
    config.dropout_rate = options.dropout
    if options.random:
        with torch.device(options.device):
            model = AutoModelForSeq2SeqLM.from_config(config)
        # Transformers ties the head of a model that it builds from a config, and mT5's isn't.
        model.lm_head.weight = torch.nn.Parameter(
            model.shared.weight.detach() / config.d_model**0.5
        )
    else:
        model = AutoModelForSeq2SeqLM.from_pretrained(options.model, config=config)
    assert model.lm_head.weight is not model.shared.weight
    return model.to(options.device)


def peak_bytes(device: str) -> int:
    if device != "cpu":
        return int(torch.cuda.max_memory_reserved())
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


class Peer:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.rank = int(os.environ.get("RANK", "0"))
        self.ranks = int(os.environ.get("WORLD_SIZE", "1"))
        torch.backends.cuda.matmul.allow_tf32 = options.tf32
        self.model = load_model(options).to(torch.bfloat16 if options.pure_bf16 else torch.float32)
        self.collate = collate if self.model.config.is_encoder_decoder else collate_documents
        self.model.train(not options.generate)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), lr=5e-5, weight_decay=0, fused=True
        )
        # Only the documents have one shape at every step.
        varies = self.model.config.is_encoder_decoder
        # cuDNN's attention plans anew for each shape, which takes longer than a step.
        torch.backends.cuda.enable_cudnn_sdp(not varies)
        self.forward = torch.compile(self.model, dynamic=varies) if options.compile else self.model
        if self.ranks > 1:
            torch.distributed.init_process_group("gloo")
            self.forward = torch.nn.parallel.DistributedDataParallel(
                self.forward, gradient_as_bucket_view=True
            )

    def train(self, examples: list[Example]) -> dict[str, float]:
        own = examples[self.rank :: self.ranks]
        share = sum(len(target) for _, target in own) / sum(len(target) for _, target in examples)
        with torch.autocast(self.options.device, torch.bfloat16, enabled=self.options.bf16):
            loss = self.forward(**self.collate(own, self.options), use_cache=False).loss
        (loss * share * self.ranks).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        # DDP's bucket views are kept; without them, freeing is quicker than zeroing.
        self.optimizer.zero_grad(set_to_none=self.ranks == 1)
        return {"loss": loss.item()}

    def generate(self, examples: list[Example]) -> dict[str, float]:
        batch = collate(examples, self.options)
        del batch["labels"]
        out = self.model.generate(**batch, num_beams=4, max_new_tokens=self.options.generate)
        return {"tokens": int((out[:, 1:] != 0).sum())}

    def run(self) -> None:
        for examples in json.loads(self.options.steps.read_text()):
            start, busy_before = time.perf_counter(), time.thread_time()
            row = self.generate(examples) if self.options.generate else self.train(examples)
            if self.options.device != "cpu":
                torch.cuda.synchronize()
            row["step_seconds"] = time.perf_counter() - start
            busy = torch.tensor(time.thread_time() - busy_before)
            if self.ranks > 1:
                torch.distributed.all_reduce(busy, torch.distributed.ReduceOp.MAX)
            row["busy_seconds"] = busy.item()
            row["peak_memory_bytes"] = peak_bytes(self.options.device)
            if self.rank == 0:
                with self.options.metrics.open("a") as file:
                    print(json.dumps(row), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "steps", "metrics"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--pad", type=int, nargs=2, default=(None, None), help="fixed lengths")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bf16", action="store_true", help="mixed precision")
    parser.add_argument("--pure-bf16", action="store_true", help="weights and all")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--random", action="store_true", help="the model has no weights")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--generate", type=int, metavar="TOKENS", help="with four beams")
    parser.add_argument("--keep-memory", action="store_true", help="spares page faults")
    options = parser.parse_args()
    if options.keep_memory:
        # These are M_MMAP_MAX and M_TRIM_THRESHOLD, so glibc never gives freed memory back.
        ctypes.CDLL(None).mallopt(-4, 0)
        ctypes.CDLL(None).mallopt(-1, -1)
    Peer(options).run()


if __name__ == "__main__":
    main()
