"""What a paper needs: several corpora, chains of jobs, validation by a score, and the table."""

import csv
import io
import json
import statistics

import pytest
import sacrebleu
import torch
import yaml
from sacrebleu.significance import PairedTest
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from support.cluster import Cluster
from support.programs import read_lines, run, set_flags, train, write_lines
from support.tiny import TinyJob, rows

SHORT = ("generation.max_tokens=8",)


def write_corpus(folder, name, count, seed):
    """German spells each English word backwards."""
    words = [row["source"][:6] for row in rows(count, seed)]
    (folder / f"{name}.eng").write_text("".join(f"{word}\n" for word in words))
    (folder / f"{name}.deu").write_text("".join(f"{word[::-1]}\n" for word in words))


def exported(cluster, job, folder, *flags):
    cluster.jobctl("export", job, folder, *flags)
    return folder


class Study:
    """A baseline and a better run, with two seeds each, tested on two sets."""

    NAME = '=SUM(A1) & <b>_50%|"x"'

    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.file = TinyJob(folder).file
        for seed, (name, count) in enumerate({"news": 150, "flores": 40, "bible": 20}.items()):
            write_corpus(folder, name, count, seed)
        job = yaml.safe_load(self.file.read_text())
        job["data"] = {
            "train": [{"path": "news.eng <-> news.deu", "name": "news"}],
            "test": [
                {"path": "flores.eng <-> flores.deu", "name": "flores"},
                {"path": "bible.eng -> bible.deu", "name": "bible"},
            ],
        }
        job["generation"] = {"max_tokens": 8}
        self.file.write_text(yaml.safe_dump(job))
        self.baseline = self.sweep("name=base", "train.steps=3")
        self.better = self.sweep(f"name={self.NAME}", "train.steps=150")

    def sweep(self, *overrides):
        flags = [*set_flags(overrides), "--sweep", "train.seed=1,2", "--wait"]
        return [int(id) for id in self.cluster.jobctl("submit", self.file, *flags).stdout.split()]

    def predictions(self, job):
        folder = exported(self.cluster, job, self.folder / f"export-{job}")
        return read_lines(folder / "predictions.jsonl")

    def report(self, *flags):
        jobs = [*self.better, *self.baseline]
        return self.cluster.jobctl("report", *jobs, "--baseline", self.baseline[0], *flags).stdout


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers("a", "b")
        yield Study(cluster, tmp_path_factory.mktemp("study") / "job")


def chrf(predictions, **options):
    texts = [[row[key] for row in predictions] for key in ("prediction", "reference")]
    return sacrebleu.CHRF(**options).corpus_score(texts[0], texts[1:]).score


def test_scores_are_by_test_set_and_direction(study):
    job = study.better[0]
    predictions, scores = study.predictions(job), study.cluster.json("scores", job)
    assert set(scores["by_direction"]) == {"eng->deu", "deu->eng"}
    for name, target in (("flores", "deu"), ("flores", "eng"), ("bible", "deu")):
        own = [
            row
            for row in predictions
            if (row["test_set"], row["target_language"]) == (name, target)
        ]
        direction = f"{own[0]['source_language']}->{target}"
        found = scores["by_test_set"][name]["by_direction"][direction]
        assert found["chrf++"] == pytest.approx(chrf(own, word_order=2), abs=1e-6)
        assert [(row["file"], row["line"]) for row in own] == [
            (f"{name}.eng", line + 1) for line in range(len(own))
        ]
    [reading] = study.cluster.events(job, "reading")
    assert "deu->eng, eng->deu" in reading


def test_the_table_has_means_deviations_and_paired_tests(study):
    better, baseline = sorted(
        csv.DictReader(io.StringIO(study.report("-o", "csv"))), key=lambda row: row["run"]
    )
    assert (baseline["run"], better["run"], better["seeds"]) == ("base", "'" + Study.NAME, "2")
    each = [
        chrf([row for row in study.predictions(job) if row["test_set"] == "bible"])
        for job in study.better
    ]
    assert float(better["bible eng->deu"]) == pytest.approx(statistics.mean(each), abs=1e-4)
    assert float(better["bible eng->deu sd"]) == pytest.approx(statistics.stdev(each), abs=1e-4)
    assert (baseline["all p"], 0 < float(better["all p"]) <= 1) == ("", True)

    report = {row["id"]: row for row in json.loads(study.report("-o", "json"))}
    jobs = [*study.baseline, *study.better]
    systems = [(job, [row["prediction"] for row in study.predictions(job)]) for job in jobs]
    references = [[row["reference"] for row in study.predictions(jobs[0])]]
    _, results = PairedTest(systems, {"chrf": sacrebleu.CHRF()}, references, "bs", 1000)()
    for job, result in zip(jobs[1:], results["chrF2"][1:], strict=True):
        assert report[job]["p_value"] == pytest.approx(result.p_value, abs=0.05)


def test_a_name_stays_text_in_markdown_and_latex(study):
    assert r'| =SUM(A1) \& \<b\>\_50%\|"x" | 2 |' in study.report("-o", "markdown")
    latex = study.report("-o", "latex")
    assert r'=SUM(A1) \& \textless{}b\textgreater{}\_50\%\textbar{}"x" & 2 &' in latex
    assert r"flores eng$\rightarrow$deu" in latex
    assert r"$\pm$" in latex


def test_back_translation_is_a_chain_that_waits(study):
    cluster, folder = study.cluster, study.folder
    (folder / "mono.deu").write_text("abc\n\ndef\n")
    settings = ["kind=generate", "data.test=mono.deu", "data.target_language=eng"]
    start = (f"model.from=job:{study.better[0]}", "model.init=pretrained")
    back = cluster.submit(study.file, *start, *settings)
    corpora = ["news.eng -> news.deu", {"path": f"job:{back}", "reverse": True, "prefix": "<bt> "}]
    data = [f"data.train={json.dumps(corpora)}", "data.test=0", "data.validation=0"]
    final = cluster.submit(study.file, *data)
    distilled = cluster.submit(study.file, "kind=evaluate", f"data.test=job:{back}", *start)
    assert cluster.finish(final)["result"]["train_examples"] == 152
    assert '"<bt> " before each input' in cluster.events(final, "reading")[0]

    written = study.predictions(back)
    assert [(row["source"], row["line"]) for row in written if row["prediction"]] == [
        ("translate to eng: abc", 1),
        ("translate to eng: def", 3),
    ]
    assert len(written) == 3
    assert cluster.finish(distilled)["result"]["test"]["scores"]["chrf"] == 100
    corpora[1]["path"] = str(folder / f"export-{back}/predictions.jsonl")
    flags = ["--rows", 999, "-o", "json", *set_flags([*data, f"data.train={json.dumps(corpora)}"])]
    found = json.loads(run("muster-trainer", "inspect", study.file, *flags).stdout)["rows"]
    assert (found[-1]["source"], found[-1]["target"]) == ("<bt> " + written[2]["prediction"], "def")


def test_a_job_that_goes_on_from_another_inherits_its_split(study, tiny):
    cluster = study.cluster
    parent = cluster.submit(tiny.file, "data.test=0.1", "train.seed=1", *SHORT)
    child = (
        f"model.from=job:{parent}",
        "model.init=pretrained",
        "data.test=0.1",
        "train.seed=2",
        *SHORT,
    )
    same, other = (
        cluster.submit(tiny.file, *child),
        cluster.submit(tiny.file, *child, "data.split_seed=3"),
    )
    hashes = [cluster.finish(job)["result"]["test"]["sha256"] for job in (parent, same, other)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert not cluster.events(same, "warning")
    assert f"examples that job {parent} trained on" in cluster.events(other, "warning")[0]


@pytest.mark.parametrize("last", [True, False])
def test_an_extended_job_is_the_longer_job(last, study, tiny):
    cluster = study.cluster
    settings = [
        "train.schedule=constant",
        "checkpoint.every=8 steps",
        f"checkpoint.last={last}",
        "data.test=0.1",
        *SHORT,
    ]
    short, long = (
        cluster.submit(tiny.file, *settings, f"train.steps={steps}") for steps in (20, 30)
    )
    before = cluster.finish(short)["result"]
    extended = int(cluster.jobctl("extend", short, "--set", "train.steps=30", "--wait").stdout)
    assert cluster.status(extended)["result"] == cluster.finish(long)["result"]
    assert cluster.losses(extended) == cluster.losses(long)[20 if last else 16 :]
    assert cluster.status(short)["result"] == before
    for override, words in (
        ("train.steps=20", "raise train.steps"),
        ("train.seed=1", "model.from: job:"),
    ):
        assert words in cluster.jobctl("extend", short, "--set", override, check=False).stderr


def test_an_extension_repeats_steps_at_the_rates_that_they_had(study, tiny):
    cluster = study.cluster
    short = cluster.submit(tiny.file)
    cluster.finish(short)
    extended = int(cluster.jobctl("extend", short, "--set", "train.steps=40", "--wait").stdout)
    assert cluster.losses(extended)[:20] == cluster.losses(short)
    assert cluster.json("metrics", extended)[20]["learning_rate"] == pytest.approx(0.003 * 20 / 38)


def test_checkpoints_are_averaged(study, tiny, tmp_path):
    cluster = study.cluster
    job = cluster.submit(
        tiny.file, "checkpoint.every=6 steps", "resources.ranks=2", "parallel.shard=all"
    )
    cluster.finish(job)
    each = [
        load_file(
            exported(cluster, job, tmp_path / str(step), "--step", step) / "model.safetensors"
        )
        for step in (12, 18, 20)
    ]
    mean = AutoModelForSeq2SeqLM.from_pretrained(
        exported(cluster, job, tmp_path / "mean", "--average", 3)
    )
    for name in each[0]:
        torch.testing.assert_close(mean.state_dict()[name], sum(one[name] for one in each) / 3)
    assert "weights of steps 12, 18, 20" in (tmp_path / "mean/README.md").read_text()
    refused = cluster.jobctl("export", job, tmp_path / "more", "--average", 9, check=False)
    assert "checkpoint.keep" in refused.stderr


def test_a_score_chooses_the_weights_through_a_kill(cluster, tiny, tmp_path):
    cluster.add_workers("a", "b")
    settings = ["validation.metric=chrf++", "validation.every=10 steps", "validation.patience=8"]
    settings += [
        "resources.ranks=2",
        "train.steps=300",
        "data.test=0.1",
        "generation.batch_size=2",
        *SHORT,
    ]
    clean = cluster.finish(cluster.submit(tiny.file, *settings))["result"]
    job = cluster.submit(tiny.file, *settings)
    cluster.await_step(job, 10)
    cluster.kill("b")
    cluster.start_worker("c")
    status = cluster.finish(job)
    assert (status["result"], status["restarts"]) == (clean, 1)

    validated = [row for row in cluster.json("metrics", job) if "validation_score" in row]
    best = max(validated, key=lambda row: (row["validation_score"], -row["validation_loss"]))
    assert (
        clean["step"]
        == best["step"]
        != min(validated, key=lambda row: row["validation_loss"])["step"]
    )
    predictions = read_lines(
        exported(cluster, job, tmp_path / "out") / "validation-predictions.jsonl"
    )
    assert best["validation_score"] == pytest.approx(chrf(predictions, word_order=2), abs=1e-6)
    assert cluster.json("scores", job, "--validation")["chrf++"] == best["validation_score"]
    [row] = cluster.json("report", job)
    assert (row["ranked_by"], row["standing"]) == ("validation_chrf++", best["validation_score"])
    assert row["score"] == clean["test"]["scores"]["chrf++"]


def test_predictions_have_ids_references_and_log_probabilities(tiny, tmp_path):
    table = [
        {"id": f"s{i}", **row, "target": [row["target"], "abc"]} for i, row in enumerate(rows(5, 9))
    ]
    write_lines(tiny.folder / "test.jsonl", table)
    settings = ["data.test=test.jsonl", "generation.beams=2", "generation.repetition_penalty=1.5"]
    trained = train(tiny.file, tmp_path / "out", "train.steps=100", *settings, *SHORT)
    predictions = trained.predictions
    assert [(row["id"], row["references"]) for row in predictions] == [
        (row["id"], row["target"]) for row in table
    ]
    expected = sacrebleu.corpus_chrf(
        [row["prediction"] for row in predictions],
        list(zip(*(row["target"] for row in table), strict=True)),
    )
    assert trained.result["test"]["scores"]["chrf"] == pytest.approx(expected.score, abs=1e-6)
    tokenizer = AutoTokenizer.from_pretrained(trained.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(trained.model)
    for row, log_probability in zip(predictions, trained.log_probabilities, strict=True):
        inputs = tokenizer([row["source"]], return_tensors="pt")
        written = model.generate(**inputs)[:, 1:].contiguous()
        assert tokenizer.decode(written[0], skip_special_tokens=True) == row["prediction"].strip()
        total = model(**inputs, labels=written).loss.item() * written.numel()
        assert log_probability == pytest.approx(-total, rel=1e-4)
