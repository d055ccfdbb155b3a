"""The manual's commands run, its tables are the programs' own, and its links lead somewhere."""

import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.needs import hub_file, shared_data
from support.programs import BIN, ROOT, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def test_the_tables_of_keys_are_the_programs_own():
    assert run("jobctl", "keys").stdout in (ROOT / "docs/job-file.md").read_text()
    assert run("jobctl", "keys", "--trainer").stdout in (ROOT / "docs/from-trainer.md").read_text()


def test_advice_and_help_name_only_keys_that_exist():
    keys = re.findall(r"^\| `([^`]+)`", run("jobctl", "keys").stdout, re.MULTILINE)
    sections = {key.rsplit(".", depth)[0] for key in keys for depth in range(3)}
    tops = "|".join({key.split(".")[0] for key in keys if "." in key})
    for page in PAGES:
        named = set(re.findall(rf"`((?:{tops})\.[a-z_.0-9]+)[`:]", page.read_text()))
        files = {name for name in named if re.search(r"\.(jsonl?|safetensors|zip|py|cc|h)$", name)}
        assert named - files - sections == set(), page


@pytest.mark.slow
def test_every_argument_of_trainer_is_a_key_or_gets_advice(tmp_path):
    from transformers import Seq2SeqTrainingArguments

    for field in dataclasses.fields(Seq2SeqTrainingArguments):
        (job := tmp_path / "job.yaml").write_text(f"{field.name}: 1")
        refusal = run("jobctl", "submit", job, "--dry-run", check=False).stderr
        assert "lists them all" not in refusal
        assert "did you mean" not in refusal or f'.{field.name}"?' in refusal


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_guides_job_files_are_valid(tmp_path):
    for _, text in blocks(ROOT / "docs/translation.md", "yaml"):
        model = "" if "model:" in text else "model: {from: google/mt5-small}\n"
        (job := tmp_path / "job.yaml").write_text(model + text)
        for name in ("train", "dev", "test"):
            for language in ("en", "de", "fr", "sw"):
                (tmp_path / f"{name}.{language}").write_text("one line\n")
        (tmp_path / "pairs.csv").write_text("english,swahili\nwater,maji\n")
        run("jobctl", "submit", job, "--dry-run")


def follow(page, folder, change=lambda script: script):
    """Runs a page's commands as one script, with its job file as job.yaml."""
    script = "set -e; trap 'jobctl down' EXIT\n"
    for language, text in blocks(ROOT / page, "sh", "python", "yaml"):
        if language == "python":
            script += f"python - <<'END'\n{text}END\n"
        elif language == "yaml":
            script += f"cat >job.yaml <<'END'\n{text}END\n"
        elif "scripts/build" not in text and "git clone" not in text:
            script += text
    env = {
        "PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(folder / "state"),
        "JOBCTL_CONFIG": str(folder / "client.yaml"),
    }
    result = run("/bin/bash", "-c", change(script), env=env, cwd=folder, timeout=3000)
    print(result.stdout, result.stderr)
    return result


@pytest.mark.slow
def test_the_guide_to_a_paper_runs_at_a_small_size(tmp_path):
    hub_file("google/flan-t5-small")
    for language in ("eng", "deu"):
        shutil.copy(
            shared_data() / f"parallel/ntrex.{language}.txt", tmp_path / f"ntrex.{language}"
        )

    def shrink(script):
        script = re.sub(r"'(\d+),\d+p'", lambda lines: f"'{lines[1]},+5p'", script)
        return (
            script.replace("steps: 30", "steps: 2")
            .replace("15 steps", "1 step")
            .replace("steps=45", "steps=3")
        )

    table = follow("docs/paper.md", tmp_path, shrink).stdout.splitlines()
    [(_, promised)] = blocks(ROOT / "docs/paper.md", "text")[-1:]
    assert promised.splitlines()[0] in table
    for name in ("baseline", "back-translation"):
        assert any(re.match(rf"\| {name} \| 3 \| [0-9.]+ ± ", line) for line in table)
    assert "eng$\\rightarrow$deu" in (tmp_path / "table.tex").read_text()


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    hub_file("google/flan-t5-small")
    result = follow("docs/tutorial.md", tmp_path)
    assert "lost rank 1" in result.stdout + result.stderr
    assert "rollback" not in result.stdout + result.stderr
    [(_, promised)] = blocks(ROOT / "docs/tutorial.md", "text")[-1:]
    assert promised in result.stdout
