"""muster.sbatch under the real Slurm, on three nodes."""

import hashlib
import json

import pytest
from slurm_cluster import HOSTS, SlurmCluster

from support.programs import ROOT, Trained, set_flags, train, wait_until

pytestmark = pytest.mark.slow

LONG = ("train.steps=600", "validation.examples=0")
ENDLESS = ("train.steps=1000000", "validation.examples=0")


class Run:
    """One command line and its folder, through any number of allocations."""

    def __init__(self, slurm, job, folder):
        self.slurm, self.job, self.folder = slurm, job, folder

    def submit(self, options, *overrides):
        script = ROOT / "deploy/slurm/muster.sbatch"
        words = [*options.split(), script, self.job, self.folder, *set_flags(overrides)]
        return self.slurm.submit(*words)

    def status(self):
        config = self.folder / "coordinator/client.yaml"
        result = self.slurm.run(
            "jobctl", "--config", config, "status", 1, "-o", "json", check=False
        )
        return json.loads(result.stdout or "{}")

    def await_training(self, ranks, after=0):
        def trains():
            job = self.status()
            going = job.get("state") == "RUNNING" and job["step"] > after + 5
            return going and len(job["ranks"]) == ranks and job

        return wait_until(trains, f"it trains on {ranks} ranks", timeout=240)

    def exported_weights(self):
        return hashlib.sha256((self.folder / "export/model.safetensors").read_bytes()).hexdigest()


@pytest.fixture
def slurm(tmp_path):
    with SlurmCluster(tmp_path / "slurm") as cluster:
        yield cluster
        for log in (*tmp_path.glob("slurm/*.out"), *tmp_path.glob("run/*.log")):
            print(f"--- {log}\n{log.read_text()[-3000:]}")


@pytest.fixture
def run(slurm, tiny, tmp_path):
    return Run(slurm, tiny.file, tmp_path / "run")


def test_a_job_gets_cores_and_memory_and_leaves_only_its_own_folder(slurm, run):
    id = run.submit("--nodes=2", "resources.ranks=2")
    assert slurm.await_end(id) == "COMPLETED"
    assert "cpu=8,mem=64G,node=2" in slurm.job(id)["TRES"]
    assert run.exported_weights()
    assert slurm.left_behind() == []


def test_an_elastic_job_goes_on_in_its_allocation_when_a_node_is_lost(slurm, run):
    id = run.submit("--nodes=3", *LONG, "resources.ranks.min=2", "resources.ranks.max=3")
    run.await_training(ranks=3)
    slurm.lose("n3")
    assert slurm.job(id)["JobState"] == "RUNNING"
    run.await_training(ranks=2)
    assert slurm.await_end(id) == "COMPLETED"
    assert slurm.job(id)["Restarts"] == "0"
    assert run.exported_weights()
    assert slurm.left_behind() == []


def test_a_spare_takes_over_from_a_node_that_slurm_has_not_missed_yet(slurm, run, tiny, tmp_path):
    id = run.submit("--nodes=3", *LONG, "resources.ranks=2")
    node = max(rank["node"] for rank in run.await_training(ranks=2)["ranks"])
    slurm.cut_power(node)
    wait_until(lambda: slurm.job(id)["JobState"] != "RUNNING", "the script has ended", timeout=300)
    # Slurm holds the allocation until every node has answered or is marked down.
    slurm.lose(node)
    assert slurm.await_end(id) == "COMPLETED"
    clean = train(tiny.file, tmp_path / "clean", *LONG, ranks=2)
    assert run.exported_weights() == clean.result["weights_sha256"]
    assert slurm.left_behind() == []


@pytest.mark.parametrize("lost", ["n1", "n2"], ids=["the coordinator's", "another"])
def test_a_job_that_cannot_do_without_a_lost_node_gets_new_nodes(lost, slurm, run, tiny, tmp_path):
    options = "--nodes=2 --export=ALL,MUSTER_SLURM_PATIENCE=20"
    id = run.submit(options, *LONG, "resources.ranks=2", "checkpoint.every=50 steps")
    run.await_training(ranks=2, after=100)
    slurm.lose(lost)
    wait_until(lambda: slurm.job(id)["JobState"] == "PENDING", "it is requeued", timeout=180)
    # Slurm holds a requeued job back for two minutes.
    slurm.run("scontrol", "update", f"jobid={id}", "starttime=now")
    assert slurm.await_end(id) == "COMPLETED"
    assert slurm.job(id)["Restarts"] == "1"
    clean = train(tiny.file, tmp_path / "clean", *LONG, ranks=2)
    assert run.exported_weights() == clean.result["weights_sha256"]
    assert slurm.left_behind() == []


def test_an_allocation_that_loses_its_coordinator_and_may_not_requeue_ends(slurm, run):
    id = run.submit("--nodes=2 --no-requeue", *ENDLESS, "resources.ranks=2")
    run.await_training(ranks=2)
    slurm.lose("n1")
    assert slurm.await_end(id, timeout=180) in ("CANCELLED", "NODE_FAIL")
    assert slurm.left_behind() == []


def test_a_job_saves_before_the_time_limit_and_the_same_command_resumes_it(slurm, run):
    first = run.submit("--nodes=2 --time=60", *ENDLESS, "resources.ranks=2")
    step = run.await_training(ranks=2)["step"]
    slurm.run("scontrol", "update", f"jobid={first}", "timelimit=5")
    slurm.await_end(first)
    assert slurm.job(first)["ExitCode"] == "143:0"
    assert "paused; submit the same command" in slurm.output(first)
    assert slurm.left_behind() == []

    run.submit("--nodes=2", *ENDLESS, "resources.ranks=2")
    job = run.await_training(ranks=2, after=step)
    assert (job["checkpoint"]["step"] >= step, job["restarts"]) == (True, 0)
    assert "rollback" not in (run.folder / "coordinator.log").read_text()


def test_scancel_leaves_nothing_on_the_nodes(slurm, run):
    id = run.submit("--nodes=2", *ENDLESS, "resources.ranks=2")
    run.await_training(ranks=2)
    slurm.run("scancel", id)
    assert slurm.await_end(id) == "CANCELLED"
    assert slurm.left_behind() == []


def test_the_database_uses_no_shared_memory(run):
    run.submit("--nodes=1", *ENDLESS)
    run.await_training(ranks=1)
    assert not list(run.folder.rglob("*-shm"))


def test_a_second_allocation_on_the_folder_leaves_the_first_alone(slurm, run):
    first = run.submit("--nodes=1", *ENDLESS)
    run.await_training(ranks=1)
    second = run.submit("--nodes=1", *ENDLESS)
    assert slurm.await_end(second, timeout=60) == "FAILED"
    assert "another allocation is using it" in slurm.output(second)
    assert (slurm.job(first)["JobState"], run.status()["state"]) == ("RUNNING", "RUNNING")


def test_a_job_that_is_too_large_gives_its_allocation_back(slurm, run):
    id = run.submit("--nodes=2", "resources.ranks=3")
    assert slurm.await_end(id, timeout=90) == "FAILED"
    assert "doesn't fit this allocation: it needs 3 slots; 2 are free" in slurm.output(id)
    assert slurm.await_end(run.submit("--nodes=3", "resources.ranks=3")) == "COMPLETED"


def test_the_trainer_under_srun_gives_the_bits_that_it_gives_under_torchrun(slurm, tiny, tmp_path):
    store = f"--export=ALL,MASTER_ADDR={HOSTS['n1']},MASTER_PORT=29500"
    command = ["muster-trainer", "run", tiny.file, "--output", tmp_path / "out", "--threads", 1]
    slurm.run("srun", "--nodes=2", "--nodelist=n1,n2", store, *command)
    assert Trained(tmp_path / "out").result == train(tiny.file, tmp_path / "peer", ranks=2).result
