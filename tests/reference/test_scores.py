"""`muster-trainer score` against sacreBLEU and rouge-score."""

import json
import random
import re
import statistics
import unicodedata
from unittest import mock

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from support.needs import hub_file, shared_data
from support.programs import read_lines, run

ROUGES = ["rouge1", "rouge2", "rougeL"]


@pytest.fixture
def score(tmp_path):
    def write(name, lines):
        (tmp_path / name).write_text("".join(line + "\n" for line in lines))
        return tmp_path / name

    def score(hypotheses, *references, flags=(), languages=None):
        arguments = ["--hypotheses", write("h", hypotheses), *flags, "-o", "json"]
        for number, lines in enumerate(references):
            arguments += ["--references", write(f"r{number}", lines)]
        if languages:
            arguments += ["--languages", write("l", languages)]
        return json.loads(run("muster-trainer", "score", *arguments).stdout)

    return score


def assert_agrees(ours, hypotheses, *references):
    metrics = {
        "bleu": sacrebleu.BLEU(),
        "bleu1": sacrebleu.BLEU(max_ngram_order=1),
        "chrf": sacrebleu.CHRF(),
        "chrf++": sacrebleu.CHRF(word_order=2),
        **{f"bleu_{name}": sacrebleu.BLEU(tokenize=name) for name in ("zh", "intl", "char")},
    }
    for name, metric in metrics.items():
        assert ours[name] == pytest.approx(
            metric.corpus_score(hypotheses, references).score, abs=1e-6
        ), name
    for name in set(metrics) - {"bleu1"}:
        assert ours["signatures"][name] == str(metrics[name].get_signature())
    for stem, suffix in [(False, "_ascii"), (True, "_ascii_stemmed")]:
        scorer = RougeScorer(ROUGES, use_stemmer=stem)
        each = [
            scorer.score_multi(wanted, text)
            for text, *wanted in zip(hypotheses, *references, strict=True)
        ]
        for name in ROUGES:
            expected = 100 * statistics.fmean(row[name].fmeasure for row in each)
            assert ours[name + suffix] == pytest.approx(expected, abs=1e-6), name + suffix


def news(language):
    return (shared_data() / f"parallel/ntrex.{language}.txt").read_text().split("\n")[:300]


def spoiled(lines, seed):
    """Each line with a piece of it replaced by a piece of another."""
    generator = random.Random(seed)

    def spoil(line):
        start, end = sorted(generator.choices(range(len(line) + 1), k=2))
        return line[:start] + generator.choice(lines)[start : (start + end) // 2] + line[end:]

    return [spoil(line) for line in lines]


@pytest.mark.parametrize("language", ["eng", "deu", "arb", "hin", "tha", "tur", "zho-CN"])
def test_real_text(language, score):
    references = news(language)
    hypotheses = spoiled(references, 0)
    assert_agrees(score(hypotheses, references), hypotheses, references)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_text_with_one_to_three_references(seed, score):
    generator = random.Random(seed)
    pieces = [
        *"ab1 2 .,-'(/&İK字\u00a0\u2003\u200b\x1c\t€«\u2026\uff0c\u0663\U00020000",
        "&amp;",
        "lt;",
        "&quot;",
        "<skipped>",
        "cats",
    ]
    hypotheses, *references = (
        ["".join(generator.choices(pieces, k=generator.randrange(30))) for _ in range(1 + 4 * seed)]
        for _ in range(2 + seed % 3)
    )
    assert_agrees(score(hypotheses, *references), hypotheses, *references)


def test_bleu_over_sentencepiece(score, tmp_path):
    (tmp_path / "models").mkdir()
    model = tmp_path / "models/flores200sacrebleuspm"
    model.write_bytes(
        hub_file("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model").read_bytes()
    )
    with mock.patch("sacrebleu.tokenizers.tokenizer_spm.SACREBLEU_DIR", str(tmp_path)):
        metric = sacrebleu.BLEU(tokenize="flores200")
    references = news("tha")[:100] + news("deu")[:100] + news("zho-CN")[:100]
    hypotheses = spoiled(references, 0)
    ours = score(hypotheses, references, flags=("--sentencepiece", model))
    expected = metric.corpus_score(hypotheses, [references]).score
    assert ours["bleu_spm"] == pytest.approx(expected, abs=1e-6)
    assert ours["signatures"]["bleu_spm"] == str(metric.get_signature())


def test_nfkc_evens_out_full_width_forms(score):
    texts = (["wait, a moment..."], ["wait\uff0c a moment…"])
    assert score(*texts, flags=("--nfc",))["chrf"] < score(*texts, flags=("--nfkc",))["chrf"] == 100


def test_stems_group_words_as_nltk_does(score):
    from nltk.stem.porter import PorterStemmer

    stem = PorterStemmer().stem
    roots = sorted(set(re.findall("[a-z]{2,}", " ".join(news("eng")))))[::9]
    endings = [
        "s",
        "ies",
        "ied",
        "eed",
        "ed",
        "ing",
        "y",
        "ally",
        "ational",
        "ization",
        "fully",
        "logy",
        "ness",
        "ement",
        "ion",
        "ll",
        "e",
        "ating",
    ]
    words = sorted({root + ending for root in roots for ending in ["", *endings]}, key=stem)
    assert_agrees(score(words[1:], words[:-1]), words[1:], words[:-1])


def test_sacrebleus_own_published_cases(score):
    defaults = [{"tokenize": "13a", "smooth_method": "exp"}]
    cases = read_lines(shared_data() / "metrics/sacrebleu_vectors.jsonl")
    cases = [case for case in cases if case["options"] in defaults]
    assert len(cases) >= 2
    for case in cases:
        ours = score(case["hypotheses"], *case["reference_sets"])[case["metric"]]
        assert ours == pytest.approx(case["score"], abs=case["tolerance"])


def test_a_perfect_answer_scores_100_in_every_script(score):
    answers = {
        "Hindi": "भारत की राजधानी नई दिल्ली है",
        "Arabic": "عاصمة مصر هي مدينة القاهرة",
        "Chinese": "中国的首都是北京市",
        "Thai": "เมืองหลวงของประเทศไทยคือกรุงเทพ",
    }
    ours = score(answers.values(), answers.values(), languages=answers)
    assert set(ours["by_language"]) == set(answers)
    for group in ours["by_language"].values():
        assert [group[name] for name in [*ROUGES, "bleu_icu", "chrf"]] == pytest.approx([100] * 5)
        assert group["rouge1_ascii"] == 0


def test_words_are_found_where_there_are_no_spaces(score):
    # "I like Beijing" against "I like Shanghai": two words of three.
    assert score(["我喜欢北京。"], ["我喜欢上海"])["rouge1"] == pytest.approx(200 / 3)


def test_nfc_forgives_decomposed_accents(score):
    text = "Tiếng Việt có nhiều dấu"
    arguments = [text], [unicodedata.normalize("NFD", text)]
    assert score(*arguments)["chrf"] < 50
    assert score(*arguments, flags=["--nfc"])["chrf"] == 100


def test_intervals_are_as_wide_as_sacrebleus(score):
    references = news("deu")
    hypotheses = spoiled(references, 1)
    low, high = score(hypotheses, references)["intervals"]["bleu"]
    theirs = sacrebleu.BLEU().corpus_score(hypotheses, [references], n_bootstrap=1000)
    assert low < theirs.score < high
    assert (high - low) / 2 == pytest.approx(theirs._ci, rel=0.15)


def test_files_of_different_lengths_are_refused(tmp_path):
    (tmp_path / "h").write_text("a\nb\nc\n")
    (tmp_path / "r").write_text("a\nb\n")
    result = run(
        "muster-trainer",
        "score",
        "--hypotheses",
        tmp_path / "h",
        "--references",
        tmp_path / "r",
        check=False,
    )
    assert result.returncode == 2
    assert "has 3 lines" in result.stderr
