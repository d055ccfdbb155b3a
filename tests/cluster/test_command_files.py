"""What surrounds a command: its variables, its setup, its files from every rank, and its errors."""

import re
import sys

import pytest

from support.cluster import Cluster
from support.commands import command_job, log_of
from support.programs import run, wait_until
from support.web import fetch


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file()
    }


def shell_job(folder, script, *words, **keys):
    return command_job(folder, ["sh", "-c", script, *map(str, words)], **keys)


def test_a_secret_reaches_the_program_and_nothing_else(cluster, tmp_path):
    secret = {"API": "tiger-lily-7"}
    script = """echo "$MODE $API"; echo ${#API}
        until [ -e "$0" ]; do sleep 0.05; done; echo $API >&2; exit 3"""
    keys = {"env": {"MODE": "007"}, "secrets": ["API"], "recovery": {"max_restarts": 0}}
    file = shell_job(
        tmp_path / "job",
        script,
        tmp_path / "go",
        checkpoint={"mirror": str(tmp_path / "mirror")},
        **keys,
    )
    assert "export API=" in cluster.jobctl("submit", file, check=False).stderr
    cluster.jobctl("submit", file, env=secret)
    cluster.kill("coordinator")
    cluster.start_coordinator()
    cluster.add_workers("a")
    wait_until(lambda: log_of(cluster, 1) == ["007 [hidden]", "12"], "it has printed")
    cluster.jobctl("backup", tmp_path / "backup")
    (tmp_path / "go").touch()
    assert "[hidden]" in cluster.await_state(1, "FAILED")["reason"]
    shown = [cluster.jobctl(word, 1, "-o", "json").stdout for word in ("status", "events", "logs")]
    assert secret["API"] not in "".join(shown) + fetch(cluster.jobctl("web").stdout, "view/1")
    assert "no longer has" in cluster.jobctl("resume", 1, check=False).stderr
    other = cluster.grant("other", role="operator")
    assert "--with-secrets" in other("resume", 1, env=secret, check=False).stderr
    assert cluster.jobctl("resume", 1, "--wait", env=secret, check=False).returncode == 100
    with Cluster(tmp_path / "new") as new:
        new.jobctl("restore", tmp_path / "backup")
        assert "secrets" in new.await_state(1, "PAUSED")["reason"]
    for name in ("a", "coordinator"):
        cluster.stop(name)
    assert [
        path
        for path in tmp_path.rglob("*")
        if path.is_file() and b"tiger-lily" in path.read_bytes()
    ] == []


def test_outputs_come_from_every_rank_and_what_is_left_is_named(cluster, tmp_path):
    cluster.add_workers("a", slots=2)
    script = """mkdir -p results/deep; echo $RANK >results/deep/of-$RANK; echo same >results/same
        echo $RANK >results/clash; echo $RANK >$RANK.csv; echo lost >model-$RANK.bin"""
    file = shell_job(
        tmp_path / "job", script, outputs=["./results/", "*.csv", "plots"], resources={"ranks": 2}
    )
    said = cluster.jobctl("submit", file, "--wait").stderr
    assert "weren't kept: model-0.bin, model-1.bin" in said
    assert '`outputs` names "plots"' in said
    assert len(cluster.events(1, "warning")) == 2
    cluster.jobctl("export", 1, tmp_path / "out")
    assert files_in(tmp_path / "out") == {
        "0.csv": "0\n",
        "1.csv": "1\n",
        "results/deep/of-0": "0\n",
        "results/deep/of-1": "1\n",
        "results/same": "same\n",
        "results/clash": "0\n",
        "rank-1/results/clash": "1\n",
    }
    cluster.jobctl(
        "submit", shell_job(tmp_path / "job", "mkdir checkpoints/empty; echo >model"), "--wait"
    )
    empty = cluster.jobctl("export", 2, tmp_path / "none", check=False)
    assert (empty.returncode, "weren't kept: model" in empty.stderr) == (1, True)
    assert not (tmp_path / "none").exists()


def test_a_save_that_one_rank_has_not_reached_is_no_checkpoint(cluster, tmp_path):
    cluster.add_workers("a", "b", "c")
    script = """[ -e checkpoints/of-0 ] &&
          echo found $(cat checkpoints/of-*) own $(cat checkpoints/own) && exit
        echo one >checkpoints/of-$RANK; echo $RANK >checkpoints/own
        until [ -e "$0" ]; do sleep 0.05; done
        [ $RANK = 0 ] && echo two >checkpoints/of-0 && sleep 2 && echo half; sleep 600"""
    job = cluster.submit(
        shell_job(tmp_path / "job", script, tmp_path / "go", resources={"ranks": 2})
    )
    wait_until(lambda: cluster.json("checkpoints", job), "the first save")
    (tmp_path / "go").touch()
    wait_until(lambda: "half" in log_of(cluster, job), "rank 0 has written the second")
    cluster.kill(cluster.status(job)["ranks"][1]["node"])
    cluster.jobctl("wait", job, "--timeout", "1m")
    assert sorted(log_of(cluster, job)[1:]) == ["found one one own 0", "found one one own 1"]


def test_ranks_that_share_a_folder_are_waited_for_too(cluster, tmp_path):
    cluster.add_workers("a", "b", "c")
    script = """[ $RANK = 2 ] && sleep 0.7
        for save in 1 2 3 4; do
          echo $save >checkpoints/of-$RANK
          [ $RANK = 0 ] && echo "{\\"step\\": $save}" >>$MUSTER_METRICS
          sleep 3
        done"""
    keys = {"launcher": "torchrun", "resources": {"ranks": 3}, "checkpoint": {"keep": 9}}
    job = cluster.submit(shell_job(tmp_path / "job", script, **keys))
    cluster.jobctl("wait", job, "--timeout", "1m")
    steps = [checkpoint["step"] for checkpoint in cluster.json("checkpoints", job)]
    assert len(steps) >= 2
    for step in steps:
        cluster.jobctl("export", job, tmp_path / str(step), "--step", step)
        assert [int(path.read_text()) for path in (tmp_path / str(step)).iterdir()] == [step] * 3


def test_only_changed_files_travel_and_a_removal_reaches_the_other_ranks(cluster, tmp_path):
    cluster.add_workers("a", slots=2)
    script = """cd checkpoints; head -c 1000000 /dev/urandom >base-$RANK
        for n in 1 2; do
            mkdir save-$n; head -c 100000 /dev/urandom >save-$n/of-$RANK
            [ $RANK = 0 ] && rm -rf save-$((n - 1)) && echo "{\\"step\\": $n}" >>$MUSTER_METRICS
            [ $n = 2 ] && touch more-$RANK
            until [ -e "$0$n" ]; do sleep 0.05; done
        done"""
    job = cluster.submit(
        shell_job(tmp_path / "job", script, tmp_path / "go", resources={"ranks": 2})
    )
    cluster.await_checkpoint(job, 1)
    (tmp_path / "go1").touch()
    cluster.await_checkpoint(job, 2)
    first, second = (
        {shard["sha256"]: shard["size"] for shard in each["shards"]}
        for each in cluster.json("checkpoints", job)
    )
    assert 200_000 < sum(size for blob, size in second.items() if blob not in first) < 202_000
    cluster.jobctl("export", job, tmp_path / "out")
    names = {str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*")}
    assert names == {"base-0", "base-1", "more-0", "more-1", "save-2", "save-2/of-0", "save-2/of-1"}


def test_under_torchrun_a_machines_ranks_are_one_node_and_the_default_stays(cluster, tmp_path):
    cluster.add_workers("a", "b")
    script = """touch here-$RANK
        echo $RANK $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE
        [ $LOCAL_WORLD_SIZE = 1 ] || until [ -e here-$((1 - RANK)) ]; do sleep 0.05; done"""
    file = shell_job(tmp_path / "job", script, resources={"ranks": 2}, outputs="here-*")
    cluster.jobctl("submit", file, "--sweep", "launcher=isolated,torchrun", "--wait")
    assert sorted(log_of(cluster, 1)) == ["0 0 1 0 2", "1 0 1 1 2"]
    assert sorted(log_of(cluster, 2)) == ["0 0 2 0 1", "1 1 2 0 1"]
    cluster.jobctl("export", 2, tmp_path / "out")
    assert files_in(tmp_path / "out").keys() == {"here-0", "here-1"}


def test_setup_runs_once_on_a_worker_for_each_version_of_its_text_and_files(cluster, tmp_path):
    def runs(*overrides):
        job = cluster.submit(file, *overrides)
        cluster.jobctl("wait", job, "--timeout", "1m")
        assert log_of(cluster, job)[-1] == (file.parent / "needs.txt").read_text()
        assert cluster.events(job, "warning") == []
        return len((tmp_path / "runs").read_text())

    cluster.add_workers("a", slots=2)
    program = "import sys, made; assert sys.prefix != sys.base_prefix; print(made.TEXT)"
    file = command_job(
        tmp_path / "job", ["python", "-c", program], setup="sh install.sh", resources={"ranks": 2}
    )
    (file.parent / "install.sh").write_text(f"""printf x >>{tmp_path}/runs
        {sys.executable} -m venv --without-pip .venv; echo "TEXT = '$(cat needs.txt)'" >made.py""")
    (file.parent / "needs.txt").write_text("one")
    assert runs() == 1
    (file.parent / "train.py").touch()
    assert runs("env.RATE=1") == 1
    (file.parent / "needs.txt").write_text("two")
    assert runs() == 2
    assert runs("setup=sh ./install.sh") == 3
    failed = cluster.jobctl(
        "submit", file, "--set", "setup=echo no such package; false; true", "--wait", check=False
    )
    assert re.search("its setup.* exited with code 1: no such package", failed.stderr)


def test_the_same_error_is_not_tried_ten_times_and_mended_code_goes_on(cluster, tmp_path):
    cluster.add_workers("a", "b")
    file = command_job(tmp_path / "job", [sys.executable, "train.py"])
    code = """import os, pathlib, time
state = pathlib.Path("checkpoints/state")
if not state.exists():
    state.write_text("hours of work")
    while not os.path.exists(os.environ["GO"]):
        time.sleep(0.05)
print(state.read_text(), os.environ.get("MORE"), 1 / DIVISOR)
"""
    (file.parent / "train.py").write_text(code.replace("DIVISOR", "0"))
    job = cluster.submit(file, f"env.GO={tmp_path / 'go'}")
    wait_until(lambda: cluster.json("checkpoints", job), "it has saved")
    (tmp_path / "go").touch()
    status = cluster.await_state(job, "FAILED")
    assert "ZeroDivisionError: division by zero (at train.py:7)" in status["reason"]
    assert status["restarts"] == 2
    (file.parent / "train.py").write_text(code.replace("DIVISOR", "2").replace("hours", "none"))
    cluster.jobctl("resume", job, "--folder", file.parent, "--set", "env.MORE=x", "--wait")
    assert log_of(cluster, job)[-1] == "hours of work x 0.5"


def test_a_bar_is_one_line_and_a_sign_of_life_until_the_program_hangs(cluster, tmp_path):
    cluster.add_workers("a")
    code = """import os, time, tqdm
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    for _ in tqdm.trange(120, mininterval=0):
        time.sleep(0.05)
    print("stuck")
    time.sleep(600)
"""
    job = cluster.submit(
        command_job(tmp_path / "job", [sys.executable, "-c", code], recovery={"max_silence": "4s"})
    )
    wait_until(
        lambda: re.fullmatch(r" +\d+%.*", "\n".join(log_of(cluster, job))), "a bar on its way"
    )
    cluster.jobctl("wait", job, "--timeout", "1m")
    bar, last = log_of(cluster, job)
    assert ("120/120" in bar, last) == (True, "stuck")
    assert ["max_silence" in each for each in cluster.events(job, "failure")] == [True]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"env": {"RANK": "0"}}, "Muster sets"),
        ({"env": ["A=1"]}, "must give names their values"),
        ({"secrets": ["KEY=abc"]}, "no variable can have"),
        ({"secrets": ["KEY"], "env": {"KEY": "abc"}}, "for all to see"),
        ({"outputs": ["../up"]}, "inside the working folder"),
        ({"setup": ["a", "b"]}, "setup: |"),
        ({"resources": {"time_limit": "soon"}}, "such as 30m"),
        ({"checkpoint": {"mirror": "s3://key:abc@bucket"}}, "AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_mistake_in_these_keys_is_named_and_shows_no_secret(keys, words, tmp_path):
    result = run(
        "jobctl", "submit", command_job(tmp_path, "true", **keys), "--dry-run", check=False
    )
    assert (result.returncode, words in result.stderr, "abc" in result.stderr) == (
        2,
        True,
        False,
    ), result.stderr
