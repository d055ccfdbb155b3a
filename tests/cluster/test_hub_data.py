"""Data by hf:// address, against a stand-in for the Hub."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, hf_hub_download

from support.cluster import Cluster
from support.fake_hub import COMMIT, NAME, FakeHub
from support.programs import inspect, run, set_flags, write_lines
from support.tiny import rows

ADDRESS = f"hf://datasets/{NAME}"
SIZES = {
    "data/train-00000-of-00002.parquet": 30,
    "data/train-00001-of-00002.parquet": 20,
    "data/test-00000-of-00001.parquet": 7,
    "more/seed données.parquet": 3,
    "more/full.parquet": 4,
}


@pytest.fixture
def hub(tmp_path):
    for seed, (name, size) in enumerate(SIZES.items()):
        (path := tmp_path / "published" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows(size, seed)), path)
    (tmp_path / "published/README.md").write_text("# A card")
    hub = FakeHub(tmp_path / "published")
    hub.env = hub.environment(tmp_path / "hf")
    yield hub
    hub.close()


def test_the_stand_in_lists_as_huggingface_hub_expects(hub):
    assert set(HfApi(hub.endpoint).list_repo_files(NAME, repo_type="dataset")) == set(hub.files)
    assert hub.pages_served == 4


@pytest.mark.parametrize(
    ("address", "examples"),
    [
        (ADDRESS, 50),
        (f"{ADDRESS}@{COMMIT}/data", 50),
        (f"{ADDRESS}/data/*.parquet", 57),
        (f"{ADDRESS}/**/full.parquet", 4),
        (f"{ADDRESS}/more/seed données.parquet", 3),
        ("hf://datasets/lab/renamed/more/full.parquet", 4),
    ],
)
def test_files_folders_and_globs(address, examples, hub):
    assert inspect(address, env=hub.env)["examples"] == examples


def test_a_listing_waits_out_a_rate_limit_and_follows_a_mirror(hub):
    hub.errors = [(429, {"RateLimit": '"api";r=0;t=1'})]
    assert inspect(ADDRESS, env={**hub.env, "HF_ENDPOINT": hub.mirror()})["examples"] == 50
    (refused, _), (again, _), *_ = hub.requests
    assert again - refused > 1


def test_gated_data_names_its_licence_unless_it_is_cached(hub):
    hub.gated, hub.token = True, "hf_accepted"
    refusal = run("muster-trainer", "inspect", ADDRESS, env=hub.env, check=False)
    assert f"accept its licence at {hub.endpoint}/datasets/{NAME}" in refusal.stderr
    first = inspect(ADDRESS, env={**hub.env, "HF_TOKEN": hub.token})
    assert inspect(ADDRESS, env=hub.env) == first


def test_the_cache_is_shared_with_huggingface_hub_and_serves_when_the_hub_is_down(hub, tmp_path):
    hub.errors, hub.damage = [503], ["cut"]
    first = inspect(ADDRESS, env=hub.env)
    hub.close()
    assert inspect(ADDRESS, env=hub.env) == first
    assert hf_hub_download(
        NAME,
        next(iter(SIZES)),
        repo_type="dataset",
        cache_dir=tmp_path / "hf/hub",
        local_files_only=True,
    )


@pytest.mark.parametrize(
    ("address", "words"),
    [
        (f"{ADDRESS}/more", "several sets of files"),
        (f"{ADDRESS}/seed.parquet", "more/full.parquet"),
        (f"{ADDRESS}/{'{a,b}' * 40}", "no file matches"),
        (f"{ADDRESS}/{'*?' * 20}x", "no file matches"),
        pytest.param(f"{ADDRESS}/{'*a' * 3000}", "shorten it", id="long glob"),
        (f"{ADDRESS}@v2", "v2"),
        ("hf://datasets/lab/tinny", "check the name"),
        ("hf://lab/tiny", "hf://datasets/OWNER/NAME"),
    ],
)
def test_refusals_name_the_way_out(address, words, hub):
    result = run("muster-trainer", "inspect", address, env=hub.env, check=False)
    assert result.returncode == 2
    assert words in result.stderr


def test_the_cluster_fetches_private_data_and_records_its_commit(hub, tiny, tmp_path):
    hub.token = "hf_secret"
    flags = set_flags(
        [
            f"data.train={ADDRESS}",
            f"data.test={ADDRESS}",
            "data.validation=0",
            "generation.max_tokens=4",
        ]
    )
    with Cluster(tmp_path / "cluster", hub.env) as cluster:
        cluster.add_workers("a")
        submit = ["submit", tiny.file, *flags, "--submission-id", "once"]
        job = int(cluster.jobctl(*submit, env={"HF_TOKEN": hub.token}).stdout)
        status = cluster.finish(job)
        assert int(cluster.jobctl(*submit).stdout) == job
    assert (status["result"]["train_examples"], status["result"]["test"]["examples"]) == (50, 7)
    [test_file] = status["inputs"]["test"]
    assert test_file["name"] == f"{ADDRESS}@{COMMIT}/data/test-00000-of-00001.parquet"


CARD = """---
configs:
- config_name: v1
  data_files: [v1/a.jsonl, v1/b.jsonl]
- config_name: v2
  default: true
  data_files:
  - {split: train, path: v2/part-*}
  - {split: dev, path: [v2/small.jsonl]}
  - {split: test, path: v2/part.jsonl}
- config_name: english
  data_files: "**/en.jsonl"
- config_name: plain
  data_dir: plain
---
"""
CARDED = ["v1/a", "v1/b", "v2/part-1", "v2/part-2", "v2/small", "v2/part", "en", "x/y/en", "x/ben"]


@pytest.fixture
def carded(tmp_path):
    for name in [*CARDED, "plain/train", "plain/test"]:
        (path := tmp_path / f"published/{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        write_lines(path, [{"source": name, "target": "x"}])
    (tmp_path / "published/README.md").write_text(CARD)
    hub = FakeHub(tmp_path / "published")
    hub.env = hub.environment(tmp_path / "hf")
    yield hub
    hub.close()


@pytest.mark.parametrize(
    ("config", "split"),
    [
        (None, "train"),
        (None, "dev"),
        ("v2", "test"),
        ("v1", "train"),
        ("english", "train"),
        ("plain", "test"),
    ],
)
def test_a_card_chooses_the_files_that_datasets_reads(config, split, carded, tmp_path):
    theirs = datasets.load_dataset(
        str(tmp_path / "published"), config, split=split, cache_dir=tmp_path / "cache"
    )
    part = {"dev": "validation"}.get(split, split)
    settings = [f"data.{part}={{0}}", "kind=evaluate"] if part != "train" else []
    settings += [f"data.config={config}"] * bool(config)
    for place in (ADDRESS, tmp_path / "published"):
        flags = set_flags(each.format(place) for each in settings)
        ours = inspect(place, "--rows", 9, *flags, env=carded.env)["rows"]
        assert [row["source"] for row in ours] == list(theirs["source"])


def test_a_card_keeps_its_test_file_out_of_a_folder_and_names_its_configs(carded):
    assert inspect(f"{ADDRESS}/v2", env=carded.env)["examples"] == 2
    assert inspect(f"{ADDRESS}/**/en.jsonl", env=carded.env)["examples"] == 2
    flags = ["--set", "data.config=v3"]
    refusal = run("muster-trainer", "inspect", ADDRESS, *flags, env=carded.env, check=False)
    assert "it has v1, v2, english, plain" in refusal.stderr
