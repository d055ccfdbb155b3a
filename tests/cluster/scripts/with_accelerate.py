from pathlib import Path

import torch
from accelerate import Accelerator
from task import SAVE_EVERY, Model, Rows, report

accelerator = Accelerator(cpu=True)
model = Model(dropout=0.1)
torch.manual_seed(accelerator.process_index)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(Rows(), batch_size=4, generator=torch.Generator())
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
start = max((int(path.name) for path in Path("out").glob("*")), default=0)
print("starting from", start or None, flush=True)
if start:
    accelerator.load_state(f"out/{start}")
for step, batch in enumerate(accelerator.skip_first_batches(loader, start), start + 1):
    optimizer.zero_grad()
    accelerator.backward(model(**batch)["loss"])
    optimizer.step()
    if step % SAVE_EVERY == 0:
        accelerator.save_state(f"out/{step}")
report(model.state_dict())
accelerator.end_training()
