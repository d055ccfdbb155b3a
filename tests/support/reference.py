"""The same training, done with PyTorch and Transformers."""

import json

import torch
import transformers
from safetensors.torch import load_file

from support.programs import run, set_flags

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def probe(command, job, *arguments, overrides=()):
    return json.loads(run("muster-probe", command, job, *arguments, *set_flags(overrides)).stdout)


def cross_entropy(logits, labels, reduction="mean", **options):
    """In float64: with AVX2, PyTorch's fp32 sum over a real vocabulary is off by 1e-5."""
    return torch.nn.functional.cross_entropy(
        logits.double(), labels, reduction=reduction, **options
    )


def muster_logits(job, scratch, overrides=()):
    """Of the first step's examples, packed."""
    probe("logits", job, scratch / "logits.safetensors", overrides=overrides)
    return load_file(scratch / "logits.safetensors")["logits"]


def assert_logits_close(ours, theirs, tolerance=2e-5):
    assert ours.shape == theirs.shape
    error = float((ours - theirs).abs().max() / theirs.abs().max())
    print(f"largest difference in logits, over their scale: {error:.1e}")
    assert error <= tolerance


class Reference:
    def __init__(self, model, rows, max_source=512, max_target=256):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            model, dtype=torch.float32, output_loading_info=True
        )
        assert not loading["missing_keys"]
        self.model.eval()  # No dropout.
        self.rows = rows
        self.limits = {"source": max_source, "target": max_target}

    def is_tied(self):
        return self.model.lm_head.weight is self.model.shared.weight

    def _batch(self, ids):
        source, target = (
            self.tokenizer(
                [self.rows[id][side] for id in ids],
                max_length=limit,
                truncation=True,
                padding=True,
                return_tensors="pt",
            )
            for side, limit in self.limits.items()
        )
        return {**source, "labels": target.input_ids.masked_fill(target.attention_mask == 0, -100)}

    @torch.no_grad()
    def logits(self, ids):
        batch = self._batch(ids)
        return self.model(**batch).logits[batch["labels"] != -100]

    def loss(self, ids):
        labels = self._batch(ids)["labels"]
        return cross_entropy(self.logits(ids), labels[labels != -100]).item()

    def train(self, steps, rate, warmup, schedule="linear", weight_decay=0.0, clip=1.0, **options):
        """Returns each step's loss, gradient norm and learning rate.

        Options: `adafactor`, `smoothing`, and `rates` by a part of a parameter's name.
        """
        groups = [{"params": [], "lr": rate}]
        for name, value in self.model.named_parameters():
            own = (own for part, own in options.get("rates", {}).items() if part in name)
            decay = 0 if "layer_norm" in name or "bias" in name else weight_decay
            groups.append({"params": [value], "lr": next(own, rate), "weight_decay": decay})
        if options.get("adafactor"):
            optimizer = transformers.Adafactor(
                groups, lr=rate, scale_parameter=False, relative_step=False
            )
        else:
            optimizer = torch.optim.AdamW(groups, fused=True)
        name = "constant_with_warmup" if schedule == "constant" else schedule
        scheduler = transformers.get_scheduler(name, optimizer, warmup, len(steps))
        metrics = []
        for ids in steps:
            batch = self._batch(ids)
            labelled = batch["labels"] != -100
            logits, labels = self.model(**batch).logits[labelled], batch["labels"][labelled]
            loss = cross_entropy(logits, labels)
            cross_entropy(logits, labels, label_smoothing=options.get("smoothing", 0)).backward()
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip or float("inf"))
            rate = scheduler.get_last_lr()[0]
            metrics.append({"loss": loss.item(), "grad_norm": norm.item(), "learning_rate": rate})
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        return metrics


def random_weights(config, tied=False):
    """A state dict made by Transformers, with a head of its own unless `tied`."""
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**config)
    weights = transformers.AutoModelForSeq2SeqLM.from_config(settings).state_dict()
    if not tied:
        # Transformers 5 ties the head of every model that it builds from a config.
        weights["lm_head.weight"] = (
            torch.randn_like(weights["shared.weight"]) * config["d_model"] ** -0.5
        )
    return weights
