from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from task import SAVE_EVERY, STEPS, Model, Rows, report
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = fully_shard(Model(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def state():
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


start = max((int(path.name) for path in Path("out").glob("*")), default=0)
print("starting from", start or None, flush=True)
if start:
    saved = state()
    dcp.load(saved, checkpoint_id=f"out/{start}")
    set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )
for step in range(start + 1, STEPS + 1):
    first = 8 * (step - 1) + 4 * dist.get_rank()
    batch = torch.utils.data.default_collate([Rows()[first + row] for row in range(4)])
    optimizer.zero_grad()
    model(**batch)["loss"].backward()
    optimizer.step()
    if step % SAVE_EVERY == 0:
        dcp.save(state(), checkpoint_id=f"out/{step}")
report({name: weight.full_tensor() for name, weight in model.state_dict().items()})
dist.destroy_process_group()
