"""Debian's kernel and systemd under qemu's emulation, with no network, and Muster installed."""

import base64
import contextlib
import lzma
import re
import select
import shutil
import subprocess
from pathlib import Path

from support.needs import debian
from support.programs import BIN, ROOT, run

PACKAGES = (
    *("qemu-system-x86", "linux-image-amd64", "busybox-static", "e2fsprogs", "systemd", "passwd"),
    *(
        "base-passwd",
        "bash",
        "coreutils",
        "dash",
        "findutils",
        "grep",
        "login",
        "mount",
        "sed",
        "util-linux",
    ),
)
MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4")
# Debian's files come from the host, read-only. What the machine writes goes to a disk of its own.
INIT = """#!/busybox sh
set -e
export PATH=/bin
/busybox mkdir -p /bin /debian /disk /new /dev
/busybox --install /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod $module; done
share() {{ mkdir -p $2 && mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 $1 $2; }}
share debian /debian
mount -t ext4 /dev/vda /disk
mkdir -p /disk/upper /disk/work
mount -t overlay -o lowerdir=/debian,upperdir=/disk/upper,workdir=/disk/work none /new
mkdir -p /new/dev /new/proc /new/sys /new/run /new/tmp /new/root
# The toolchain may be in root's home, and the user muster needs its libraries.
chmod 755 /new /new/root
if [ ! -e /new/etc/passwd ]; then
  cp -a /files/etc /files/usr /new
  for name in passwd group; do cp /new/usr/share/base-passwd/$name.master /new/etc/$name; done
fi
{shares}
exec switch_root /new /lib/systemd/systemd systemd.unit=multi-user.target
"""
# It answers each line on the second serial port with a line: the exit code and the two outputs.
SHELL = """#!/bin/bash
exec <>/dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r line; do
  bash -c "$(base64 -d <<<"$line")" </dev/null >/run/out 2>/run/err
  echo "$?,$(base64 -w0 /run/out),$(base64 -w0 /run/err)"
done
"""


def install(prefix):
    """Lays out what muster-service needs as scripts/install does, with links to the programs."""
    (prefix / "bin").mkdir(parents=True)
    shutil.copytree(ROOT / "deploy/systemd", prefix / "share/muster/systemd")
    for name in ("jobctl", "muster-coordinator", "muster-worker"):
        (prefix / "bin" / name).symlink_to((BIN / name).resolve())
    return Path(shutil.move(prefix / "share/muster/systemd/muster-service", prefix / "bin"))


class VirtualMachine:
    def __init__(self, folder):
        self.folder, self.debian, self.qemu = folder, debian(*PACKAGES), None
        toolchain = Path((ROOT / "build/environment").read_text().strip())
        # The programs find their libraries by full path, so both keep their places.
        self.shares = {"programs": BIN.resolve().parent, "toolchain": toolchain}
        self.write_initrd(folder / "initrd")
        run(*self.program("sbin/mke2fs"), "-q", "-j", folder / "disk", "2G")

    def program(self, path):
        """The command that runs one of Debian's programs on the host, with Debian's libraries."""
        libraries = self.debian / "usr/lib/x86_64-linux-gnu"
        loader = libraries / "ld-linux-x86-64.so.2"
        return [loader, "--library-path", libraries, self.debian / "usr" / path]

    def read_modules(self, names, found):
        """Adds each after those that it depends on. One that is built in has no file."""
        for name in names:
            pattern = f"usr/lib/modules/**/{re.sub('[-_]', '[-_]', name)}.ko*"
            if name not in found and (path := next(self.debian.glob(pattern), None)):
                code = path.read_bytes()
                code = lzma.decompress(code) if path.suffix == ".xz" else code
                needed = re.search(rb"depends=([^\0]*)", code)[1].decode()
                self.read_modules(filter(None, needed.split(",")), found)
                found[name] = code
        return found

    def write_initrd(self, tree):
        install(tree / "files/usr/local")
        shares = "\n".join(f"share {tag} '/new{path}'" for tag, path in self.shares.items())
        units = "files/etc/systemd/system"
        files = {
            "init": INIT.format(shares=shares).encode(),
            "busybox": (self.debian / "bin/busybox").read_bytes(),
            "files/usr/local/bin/test-shell": SHELL.encode(),
            "files/etc/machine-id": b"1" * 32,
            "files/etc/hosts": b"127.0.0.1 localhost\n",
        }
        for index, code in enumerate(self.read_modules(MODULES, {}).values()):
            files[f"modules/{index:02}.ko"] = code
        for name, content in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(content)
            (tree / name).chmod(0o755)
        (wants := tree / units / "multi-user.target.wants").mkdir(parents=True)
        (tree / units / "shell.service").write_text("[Service]\nExecStart=test-shell\n")
        (wants / "shell.service").symlink_to("../shell.service")
        for unit in ("getty.target", "systemd-udevd.service", "systemd-udev-trigger.service"):
            (tree / units / unit).symlink_to("/dev/null")
        names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
        pack = ["cpio", "-o", "-H", "newc", "-R", "0:0", "-F", f"{tree}.cpio"]
        run(tree / "busybox", *pack, input=names, cwd=tree)

    def boot(self):
        options = [
            *("-accel", "tcg", "-cpu", "max", "-m", "2G", "-nodefaults", "-display", "none"),
            *("-L", self.debian / "usr/share/qemu", "-L", self.debian / "usr/share/seabios"),
            *("-kernel", next(self.debian.glob("boot/vmlinuz-*")), "-initrd", "initrd.cpio"),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off", "-no-reboot"),
            *("-drive", "file=disk,format=raw,if=virtio,cache=unsafe"),
            *("-serial", "file:console.log", "-serial", "stdio"),
        ]
        for tag, path in {"debian": self.debian, **self.shares}.items():
            share = f"local,path={path},mount_tag={tag},security_model=none,readonly=on"
            options += ["-virtfs", f"{share},multidevs=remap"]
        self.qemu = subprocess.Popen(
            [*self.program("bin/qemu-system-x86_64"), *options],
            env={"QEMU_MODULE_DIR": str(self.debian / "usr/lib/x86_64-linux-gnu/qemu")},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.read_line() == "ready"

    def read_line(self):
        answered = select.select([self.qemu.stdout], [], [], 600)[0]
        line = self.qemu.stdout.readline() if answered else ""
        assert line, (self.folder / "console.log").read_text(errors="replace")[-3000:]
        return line.strip()

    def cut_power(self):
        if self.qemu:
            self.qemu.kill()
            with contextlib.suppress(BrokenPipeError):
                self.qemu.communicate()
            self.qemu = None

    def run(self, command, check=True):
        print(base64.b64encode(command.encode()).decode(), file=self.qemu.stdin, flush=True)
        code, *outputs = self.read_line().split(",")
        texts = (base64.b64decode(output).decode() for output in outputs)
        result = subprocess.CompletedProcess(command, int(code), *texts)
        assert not check or result.returncode == 0, f"exit {code}: {result.stderr}"
        return result

    def show(self, role, *names):
        """Properties of the role's unit."""
        lines = self.run(f"systemctl show muster-{role} --property={','.join(names)}").stdout
        return tuple(dict(line.split("=", 1) for line in lines.splitlines())[key] for key in names)
