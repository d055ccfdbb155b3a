"""What the scripts here train. They are as one writes them for torchrun, and know nothing of
Muster."""

import hashlib
import time

import torch

STEPS = 60
SAVE_EVERY = 10


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * 8

    def __getitem__(self, index):
        inputs = torch.randn(8, generator=torch.Generator().manual_seed(index))
        return {"inputs": inputs, "labels": inputs.sum(0, keepdim=True)}


class Model(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(8, 64),
            torch.nn.Tanh(),
            torch.nn.Dropout(dropout),
            torch.nn.Linear(64, 1),
        )

    def forward(self, inputs, labels):
        time.sleep(0.1)
        return {"loss": (self.layers(inputs) - labels).square().mean()}


def report(weights):
    data = b"".join(each.detach().numpy().tobytes() for each in weights.values())
    print("weights", hashlib.sha256(data).hexdigest(), flush=True)
