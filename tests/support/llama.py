"""Small random Llama and Mistral models, and the same work done by Transformers."""

import json
import random

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.programs import write_lines
from support.reference import cross_entropy

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 400,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
CHATML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}{% endif %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def sentences(count, seed=0, letters="aeioubdgklmnrst", most=20):
    """Of a made-up language with 150 words, each of which favours a few others after it."""
    draw = random.Random(letters)
    words = ["".join(draw.choices(letters, k=draw.randint(2, 8))) for _ in range(150)]
    draw.seed(seed)

    def sentence():
        places = [draw.randrange(150)]
        for _ in range(draw.randint(1, most)):
            places.append((places[-1] * 7 + int(draw.expovariate(0.5))) % 150)
        return " ".join(words[place] for place in places) + "."

    return [sentence() for _ in range(count)]


def write_model(folder, chat_template=None, specials=("<|im_start|>", "<|im_end|>"), **changes):
    """With a byte-level tokenizer that puts <s> first."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        sentences(300), 390, special_tokens=["<s>", "</s>", *specials], show_progress=False
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=chat_template,
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**{**CONFIG, **changes})
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.7, 1.3)
    model.save_pretrained(folder)
    return folder


def write_job(folder, model, rows, **train):
    write_lines(folder / "train.jsonl", rows)
    job = {
        "model": {"from": str(model)},
        "data": {"train": "train.jsonl"},
        "train": {"steps": 20, "batch_size": 4, "learning_rate": 3e-3, "warmup_steps": 2, **train},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def write_peaked_job(folder, sharpness=7):
    """Its softmax is nearly empty, as a pretrained model's is."""
    model = write_model(folder / "model", vocab_size=3001)
    weights = load_file(model / "model.safetensors")
    weights["lm_head.weight"] *= sharpness
    save_file(weights, model / "model.safetensors")
    return write_job(folder, model, documents(), learning_rate=1e-3)


def documents(count=60, **options):
    return [{"text": text} for text in sentences(count, seed=1, **options)]


def pairs(count=60):
    return [{"source": text, "target": text[::-1][:30]} for text in sentences(count, seed=2)]


class CausalReference:
    """An example is a source and a target, as ids. Each goes through the model by itself."""

    def __init__(self, model):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            model, dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values())

    def ids(self, text):
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def document(self, text):
        start = self.tokenizer("").input_ids or [self.tokenizer.eos_token_id]
        return start, [*self.ids(text), self.tokenizer.eos_token_id]

    def chat(self, messages):
        prompt = self.tokenizer.apply_chat_template(
            messages[:-1], add_generation_prompt=True, tokenize=False
        )
        return self.ids(prompt), self.ids(messages[-1]["content"] + "<|im_end|>")

    def logits(self, source, target):
        return self.model(torch.tensor([source + target[:-1]])).logits[0, len(source) - 1 :]

    def loss(self, examples):
        """Summed over the targets' tokens."""
        return sum(
            cross_entropy(self.logits(source, target), torch.tensor(target), "sum")
            for source, target in examples
        )

    def train(self, steps, rate, warmup, floor=0.0, weight_decay=0.0, layers_from=1, **adamw):
        """Returns each step's loss and gradient norm, on a cosine schedule."""
        trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        groups = [
            {"params": [each], "weight_decay": 0 if "norm" in name else weight_decay}
            for name, each in trained.items()
        ]
        optimizer = torch.optim.AdamW(groups, lr=rate, fused=True, **adamw)
        scheduler = transformers.get_scheduler(
            "cosine_with_min_lr", optimizer, warmup, len(steps), {"min_lr": floor}
        )
        metrics = []
        for step, examples in enumerate(steps, 1):
            for name, each in trained.items():
                each.requires_grad_(step >= layers_from or "embed" in name or "lm_head" in name)
            loss = self.loss(examples) / sum(len(target) for _, target in examples)
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
            metrics.append((loss.item(), norm.item()))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        return metrics


def assert_same_steps(ours, theirs, tolerance=1e-4):
    rows = [(row["loss"], row["grad_norm"]) for row in ours.metrics]
    errors = (torch.tensor(rows).double() / torch.tensor(theirs) - 1).abs().amax(0).tolist()
    print(f"largest relative difference in losses and gradient norms: {errors}")
    assert errors[0] <= tolerance
    assert errors[1] <= 10 * tolerance
