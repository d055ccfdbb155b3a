"""Debian's Slurm, with a controller and three nodes that are each a set of namespaces."""

import contextlib
import re
import subprocess

import psutil

from support.needs import debian, root_tool
from support.network import Network
from support.programs import BIN, run, wait_until

HOSTS = {"head": "10.10.2.9", "n1": "10.10.2.1", "n2": "10.10.2.2", "n3": "10.10.2.3"}
# The nodes claim a size, whatever this machine's is. As on most clusters, a job that asks for
# nothing gets one core and little memory.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
NodeName=n[1-3] CPUs=16 RealMemory=65536
PartitionName=all Nodes=ALL Default=YES
"""


class SlurmCluster:
    """The nodes share every folder but /run and TMPDIR."""

    def __init__(self, folder):
        self.folder, self.daemons = folder, {}
        self.unshare, self.nsenter = root_tool("unshare"), root_tool("nsenter")
        self.packages = debian("slurmctld", "slurmd", "slurm-client")
        for name in ("tmp", "home", *(f"tmp-{host}" for host in HOSTS)):
            (folder / name).mkdir(parents=True)
        (folder / "slurm.conf").write_text(CONFIG)
        # No cgroup is used, but slurmd won't start unless it knows their version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        hosts = {"localhost": "127.0.0.1", **HOSTS}
        (folder / "hosts").write_text("".join(f"{hosts[name]} {name}\n" for name in hosts))
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{BIN}:/usr/bin:/usr/sbin:/bin:/sbin",
            "TMPDIR": str(folder / "tmp"),
            "HOME": str(folder / "home"),
            "MUSTER_DATA_CACHE": "",
            "OMP_NUM_THREADS": "1",
        }

    def boot(self, network, host):
        """The link to slurmstepd is one that installing the package would have made."""
        script = f"""
            hostname {host}
            mount -t tmpfs none /run
            mkdir -p /run/slurm /run/usr/sbin
            ln -s slurmstepd-wlm /run/usr/sbin/slurmstepd
            mount -t overlay none -o lowerdir=/run/usr:/usr:{self.packages}/usr /usr
            mount --bind hosts /etc/hosts
            mount --bind tmp-{host} tmp
            {"slurmctld" if host == "head" else "slurmd"}-wlm -D >{host}.log 2>&1 &
            echo
            cat
        """
        namespaces = ["--uts", "--mount-proc", "--pid", "--kill-child"]
        self.daemons[host] = subprocess.Popen(
            [*network.launcher(host), self.unshare, *namespaces, "bash", "-ec", script],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.daemons[host].stdout.readline()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            network = stack.enter_context(Network(HOSTS))
            for host in HOSTS:
                stack.callback(self.cut_power, host)
                self.boot(network, host)
            idle = ["sinfo", "--noheader", "--states=idle", "--responding", "--format=%D %t"]
            wait_until(lambda: self.run(*idle, check=False).stdout == "3 idle\n", "nodes are up")
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def cut_power(self, host):
        if daemon := self.daemons.pop(host, None):
            daemon.communicate()

    def lose(self, node):
        """Slurm would take five minutes to call a silent node down, so it is told."""
        self.cut_power(node)
        self.run("scontrol", "update", f"nodename={node}", "state=down", "reason=lost")

    def first_process(self, host):
        [process] = psutil.Process(self.daemons[host].pid).children()
        return process

    def run(self, *command, **options):
        """On the controller's machine."""
        enter = [f"--target={self.first_process('head').pid}", "--mount", "--net", "--pid", "--uts"]
        return run(self.nsenter, *enter, "--wd", *command, env=self.env, **options)

    def submit(self, *words):
        return self.run("sbatch", "--parsable", *words).stdout.strip()

    def job(self, id):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", id).stdout))

    def await_end(self, id, timeout=400):
        def end():
            state = self.job(id)["JobState"]
            return state not in ("PENDING", "RUNNING", "COMPLETING") and state

        return wait_until(end, f"allocation {id} has ended", timeout)

    def output(self, id):
        return (self.folder / f"slurm-{id}.out").read_text()

    def left_behind(self):
        """The temporary files and Muster's processes that are on the living nodes."""
        found = []
        for host in self.daemons:
            found += (self.folder / f"tmp-{host}").iterdir()
            for process in self.first_process(host).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name().startswith(("muster", "jobctl")):
                        found.append(process)
        return found
