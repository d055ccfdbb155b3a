from pathlib import Path

import lightning
import torch
from task import SAVE_EVERY, STEPS, Model, Rows, report


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        loss = self.model(**batch)["loss"]
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


# On CPUs Lightning takes one device unless told; on GPUs it would count the cards.
trainer = lightning.Trainer(devices=2, max_epochs=STEPS // SAVE_EVERY)
saved = Path("lightning_logs").glob("*/checkpoints/*.ckpt")
last = max(saved, key=lambda path: path.name, default=None)
print("starting from", last, flush=True)
module = Module()
rows = torch.utils.data.Subset(Rows(), range(8 * SAVE_EVERY))
trainer.fit(module, torch.utils.data.DataLoader(rows, batch_size=4), ckpt_path=last)
report(module.state_dict())
