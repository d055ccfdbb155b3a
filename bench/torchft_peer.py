"""The harder peer: torchft's replicas, which also go on from the survivors' memory.

With RANK=-1 it is the lighthouse. Each finished step appends "TIME RANK REPLICAS" to FOLDER/steps.
It listens on every interface, so run it in a network namespace of its own.
"""

import os
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torchrun_peer import untied_model

# torchft gives its peers the host's name, which may be of another interface than loopback.
socket.gethostname = lambda: "localhost"
import torchft.coordination  # noqa: E402

LIGHTHOUSE = "127.0.0.1:29510"


def main(folder: Path, least: int, rank: int) -> None:
    if rank < 0:
        # Its defaults wait 5 s for a heartbeat, which comes ten times a second.
        limits = {"join_timeout_ms": 100, "quorum_tick_ms": 10, "heartbeat_timeout_ms": 300}
        _lighthouse = torchft.coordination.LighthouseServer(LIGHTHOUSE, least, **limits)
        time.sleep(10**6)
    model = untied_model(folder).train()
    adamw = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def load(state: Any) -> None:
        model.load_state_dict(state[0])
        adamw.load_state_dict(state[1])

    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)),
        load_state_dict=load,
        state_dict=lambda: (model.state_dict(), adamw.state_dict()),
        min_replica_size=least,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        replica_id=str(rank),
    )
    # torchft's own DDP fails an assertion when a Gloo peer dies, so one flat gradient is summed.
    weights = list(model.parameters())
    flat = torch.zeros(sum(each.numel() for each in weights))
    for each, part in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
        each.grad = part.view_as(each)
    optimizer = torchft.Optimizer(manager, adamw)
    batches = torch.load(folder / "batches.pt")
    while True:
        step = manager.current_step()
        optimizer.zero_grad(set_to_none=False)
        batch = batches[step % len(batches)]
        model(**{key: value[rank::2].clone() for key, value in batch.items()}).loss.backward()
        manager.allreduce(flat).wait()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if manager.current_step() > step:
            with (folder / "steps").open("a") as log:
                print(time.time(), rank, manager.num_participants(), file=log)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(os.environ["RANK"]))
