"""The peer of a sharded job: FSDP under torchrun, with PyTorch's distributed checkpoints.

It saves as often as Muster's share of the time allows. Each finished step appends
"TIME RESTART_COUNT STEP" to FOLDER/steps, and each save its seconds to FOLDER/saves.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as checkpoints
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForSeq2SeqLM

SAVING_SHARE = 0.05


def main(folder: Path) -> None:
    torch.distributed.init_process_group("gloo")
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    (folder / f"pid-{rank}").write_text(str(os.getpid()))
    model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small").train()
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
    for module in (*model.encoder.block, *model.decoder.block, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    batches, latest, step = torch.load(folder / "batches.pt"), folder / "latest", 0
    due = 0.0

    def state() -> dict[str, object]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    if latest.exists():
        name, count, seconds = latest.read_text().split()
        weights, moments = get_state_dict(model, optimizer)
        checkpoints.load({"model": weights, "optimizer": moments}, checkpoint_id=folder / name)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        step, due = int(count), time.monotonic() + float(seconds) / SAVING_SHARE
    while True:
        batch = batches[step % len(batches)]
        model(**{key: value[rank::ranks].clone() for key, value in batch.items()}).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if rank == 0:
            with (folder / "steps").open("a") as log:
                print(time.time(), os.environ["TORCHELASTIC_RESTART_COUNT"], step, file=log)
        torch.distributed.broadcast(saves := torch.tensor(time.monotonic() >= due), 0)
        if not saves:
            continue
        start = time.monotonic()
        name = "odd" if latest.exists() and latest.read_text().startswith("even") else "even"
        checkpoints.save(state(), checkpoint_id=folder / name)
        took = time.monotonic() - start
        due = start + took / SAVING_SHARE
        if rank == 0:
            (folder / "next").write_text(f"{name} {step} {took}")
            (folder / "next").replace(latest)
            with (folder / "saves").open("a") as log:
                print(took, file=log)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
