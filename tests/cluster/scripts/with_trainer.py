from pathlib import Path

from task import SAVE_EVERY, STEPS, Model, Rows, report
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

arguments = TrainingArguments(
    "out",
    use_cpu=True,
    max_steps=STEPS,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=120,
    learning_rate=0.01,
    save_steps=SAVE_EVERY,
    save_total_limit=2,
    logging_steps=5,
    eval_strategy="steps",
    eval_steps=20,
    report_to="tensorboard",
    ddp_backend="gloo",
)
# With dropout, each rank's own rng_state file matters.
trainer = Trainer(Model(dropout=0.1), arguments, train_dataset=Rows(), eval_dataset=Rows())
last = get_last_checkpoint("out") if Path("out").exists() else None
print("starting from", last, flush=True)
trainer.train(resume_from_checkpoint=last)
trainer.save_model("final")
report(trainer.model.state_dict())
