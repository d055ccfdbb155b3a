"""The request that geni-lib makes of the profile, and its commands run on two machines."""

import json
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from machine import Machine

from support.needs import hub_file, unavailable
from support.network import Network
from support.programs import BIN, ROOT, run, set_flags

TOOLCHAIN = (ROOT / "build/environment").read_text().strip()


def request(folder, **parameters):
    """As the portal runs it."""
    if not (prefix := os.environ.get("MUSTER_GENI")):
        unavailable("needs geni-lib, which scripts/test installs")
    (folder / "parameters.json").write_text(json.dumps(parameters))
    env = {
        "PYTHONPATH": f"{prefix}/geni-lib",
        "GENILIB_PORTAL_MODE": "Yes",
        "GENILIB_PORTAL_PARAMS_PATH": str(folder / "parameters.json"),
        "GENILIB_PORTAL_REQUEST_PATH": str(folder / "request.xml"),
    }
    result = run(
        f"{prefix}/bin/python", "-B", shutil.copy(ROOT / "profile.py", folder), env=env, check=False
    )
    if result.returncode != 0:
        raise ValueError(result.stderr)
    return ElementTree.parse(folder / "request.xml").getroot()


def values(element, tag, attribute):
    return [each.get(attribute) for each in element.iterfind(f".//{{*}}{tag}")]


def test_by_default_four_p100s_share_a_lan(tmp_path):
    rspec = request(tmp_path)
    assert values(rspec, "hardware_type", "name") == ["c240g5"] * 4
    assert values(rspec, "ip", "address") == [f"10.10.1.{n}" for n in (1, 2, 3, 4)]
    assert values(rspec, "interface_ref", "client_id") == values(rspec, "interface", "client_id")
    assert set(values(rspec, "blockstore", "mountpoint")) == {"/srv/muster"}
    assert all("UBUNTU24" in name for name in values(rspec, "disk_image", "name"))
    assert "jobctl connect" in rspec.find(".//{*}instructions").text


def test_one_node_needs_no_lan(tmp_path):
    rspec = request(tmp_path, workers=1, node_type="d8545", storage=500)
    assert (values(rspec, "link", "client_id"), values(rspec, "blockstore", "size")) == (
        [],
        ["500GB"],
    )
    assert "--coordinator=127.0.0.1" in values(rspec, "execute", "command")[0]


@pytest.mark.parametrize(
    "wrong", [{"workers": 0}, {"storage": 5}, {"job": "a; b"}, {"package": "a\n"}]
)
def test_a_wrong_parameter_is_named(wrong, tmp_path):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} m"):
        request(tmp_path, **wrong)


def test_the_profile_does_not_hide_pythons_own():
    run(sys.executable, "-B", "-c", "import cProfile; cProfile.run('1')", cwd=ROOT)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Of the work tree as it stands, by a git URL."""
    origin, folder = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("clone")
    git = [
        shutil.which("git"),
        f"--git-dir={origin}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test",
    ]
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--message=all", cwd=ROOT)
    run(git[0], "clone", f"file://{origin}", folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def package(clone):
    return Path(run(clone / "scripts/package", timeout=1400).stdout.strip())


@pytest.fixture
def machines(clone, tmp_path):
    """The second has no toolchain, so it can only use the package."""
    with Network({"node0": "10.10.1.1", "node1": "10.10.1.2"}) as network:
        pair = [
            Machine(tmp_path / "node0", network.launcher("node0"), clone),
            Machine(tmp_path / "node1", network.launcher("node1"), clone, hidden=[TOOLCHAIN]),
        ]
        try:
            for machine in pair:
                machine.boot()
            yield pair
        finally:
            for machine in pair:
                machine.lose_power()
                for log in machine.folder.glob("var/log/muster*"):
                    print(f"--- {log}\n{log.read_text()[-3000:]}")
                shutil.rmtree(machine.folder)


@pytest.mark.slow
def test_nodes_boot_into_a_cluster_that_ends_its_job_through_a_power_cut(
    machines, package, tiny, tmp_path
):
    tiny.file.write_text(
        tiny.file.read_text().replace("steps: 20", "steps: 600")
        + "resources: {ranks: 2}\ncheckpoint: {every: 50 steps}"
    )
    commands = [
        values(
            request(
                tmp_path,
                workers=2,
                job=str(tiny.file),
                package=source,
                mirror=str(tmp_path / "lasting"),
            ),
            "execute",
            "command",
        )[node]
        for node, source in enumerate(["", str(package)])
    ]
    first, second = machines
    broken = second.run(commands[1].replace(".zst", ".missing"), check=False)
    assert broken.returncode != 0
    assert "FAILED at the step install_muster" in broken.stderr

    second.run(commands[1])
    first.run(commands[0])
    first.run("until jobctl checkpoints 1 -o json | grep -q step; do sleep 0.1; done", timeout=90)
    listening = [line.split()[3] for line in first.run("ss -Hltn").stdout.splitlines()]
    assert len(listening) >= 3
    assert sum("10.10.1.1" not in address for address in listening) == 1
    assert sum(address.startswith("127.0.0.1:") for address in listening) == 1
    assert not list(second.folder.rglob("client.yaml"))
    if analyze := shutil.which("systemd-analyze"):
        assert "muster" not in first.run(f"{analyze} verify /etc/systemd/system/muster-*").stderr

    for machine in machines:
        machine.lose_power()
    for machine, command in zip(machines, commands, strict=True):
        installed = (machine.folder / "srv/muster/programs/.complete").stat().st_mtime_ns
        machine.boot()
        machine.run(command)
        machine.run(command)
        assert (machine.folder / "srv/muster/programs/.complete").stat().st_mtime_ns == installed
        assert machine.log().endswith("set-up is complete\n")
    first.run("jobctl wait 1 --timeout 2m")
    [job] = json.loads(first.run("jobctl list -o json").stdout)
    assert (job["step"], job["restarts"] <= 1) == (600, True)
    first.run("until jobctl status 1 | grep -q 'up to date'; do sleep 0.1; done", timeout=60)
    [backup] = (tmp_path / "lasting").glob("*/backup.json")
    assert "SUCCEEDED" in backup.read_text()


def test_a_node_whose_cuda_fails_says_so_and_does_not_join(tmp_path):
    """The card is there and its driver loads, but the trainer sees no GPU."""
    machine = Machine(tmp_path / "node", [], ROOT)
    programs = machine.folder / "srv/muster/programs"
    programs.mkdir()
    (programs / "bin").symlink_to(BIN)
    (programs / ".complete").touch()
    machine.add_tool("nvidia-smi", "test -e /run/loaded")
    machine.add_tool("modprobe", '[ "$1" != nvidia ] || touch /run/loaded')
    for tool in ("apt-get", "update-initramfs"):
        machine.add_tool(tool, f"echo ran {tool}")
    (machine.folder / "etc/modprobe.d").mkdir(exist_ok=True)
    machine.boot()
    try:
        machine.run(
            "mount -t tmpfs none /sys/bus && mkdir -p /sys/bus/pci/devices/card && cd $_ && "
            "echo 0x10de >vendor && echo 0x030200 >class"
        )
        set_up = "/local/repository/deploy/cloudlab/set-up --node=1 --coordinator=127.0.0.1"
        result = machine.run(set_up, check=False)
    finally:
        machine.lose_power()
    assert (result.returncode, "FAILED at the step check_cuda" in result.stderr) == (1, True)
    assert "an NVIDIA card that muster-trainer can't use" in machine.log()
    assert not list(machine.folder.glob("etc/systemd/system/muster-*"))
    assert (
        "blacklist nouveau" in (machine.folder / "etc/modprobe.d/muster-nouveau.conf").read_text()
    )
    assert "ran update-initramfs" in machine.log()


@pytest.mark.slow
def test_the_package_runs_the_demo_job_with_no_checkout_and_no_toolchain(package, clone, tmp_path):
    hub_file("google/flan-t5-small")
    if os.geteuid() != 0:
        unavailable("needs root, to hide the toolchain")
    run(
        "/bin/tar",
        "--extract",
        "--file",
        package,
        "--directory",
        tmp_path,
        env={"PATH": f"{TOOLCHAIN}/bin:/bin"},
    )
    flags = " ".join(set_flags(["train.steps=3", "data.validation=0.01", "data.test=0.01"]))
    script = f"""
        for folder in {ROOT} {clone} {TOOLCHAIN}; do mount -t tmpfs none $folder; done
        export PATH=$PWD/muster/bin:/bin JOBCTL_CONFIG=$PWD/config
        trap 'jobctl down --state-dir state' EXIT
        jobctl up --workers 2 --state-dir state
        jobctl submit muster/share/muster/configs/demo.yaml {flags} --wait
        jobctl export 1 model
        source muster/share/bash-completion/completions/jobctl && complete -p jobctl
    """
    run(shutil.which("unshare"), "--mount", "bash", "-ec", script, cwd=tmp_path)
    assert (tmp_path / "model/scores.json").exists()


@pytest.mark.slow
def test_jobctl_builds_without_libtorch(clone):
    """With the whole toolchain, whose objects are cached, but with those packages out of bounds."""
    folder = clone / "build-jobctl"
    cmake, tools = f"{TOOLCHAIN}/bin/cmake", {"PATH": f"{TOOLCHAIN}/bin:{os.environ['PATH']}"}
    wanted = (
        "CMAKE_PREFIX_PATH",
        "CMAKE_CXX_COMPILER:",
        "CMAKE_C_COMPILER:",
        "CMAKE_LINKER_TYPE",
        "MUSTER_CCACHE",
    )
    cache = (ROOT / "build/CMakeCache.txt").read_text().splitlines()
    settings = [f"-D{line}" for line in cache if line.startswith(wanted)]
    settings += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("Torch", "GTest")]
    run(
        cmake, "-S", clone, "-B", folder, "-GNinja", "-DMUSTER_JOBCTL_ONLY=ON", *settings, env=tools
    )
    run(cmake, "--build", folder, env=tools)
    assert [path.name for path in (folder / "bin").iterdir()] == ["jobctl"]
    assert run(folder / "bin/jobctl", "--version").stdout == run("jobctl", "--version").stdout
