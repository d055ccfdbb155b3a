"""scripts/demo, on any programs."""

import re

from support.needs import hub_file
from support.programs import ROOT, run


def run_demo(folder, env):
    hub_file("google/flan-t5-small")
    output = run(ROOT / "scripts/demo", folder, env=env).stderr
    story = "killing node2.*failure: lost rank 1.*recovered: .*SUCCEEDED.*the model is in"
    assert re.search(story, output, re.S), output
    return output


def assert_learned_dates(folder):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer("In German: Friday, May 30", return_tensors="pt")
    ids = AutoModelForSeq2SeqLM.from_pretrained(folder).generate(**prompt, max_new_tokens=20)
    assert tokenizer.decode(ids[0], skip_special_tokens=True) == "Freitag, 30. Mai"
