"""A real S3 server on loopback: SeaweedFS."""

import contextlib
import json
import socket
import subprocess

from pyarrow import fs

from support.needs import tool
from support.programs import wait_until

PARTS = ("master", "volume", "filer", "s3")


class S3Server:
    """It has the bucket `lab`, and checks signatures."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        with contextlib.ExitStack() as held:
            names = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
            self.ports = {
                name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in names
            }
        self.address = "127.0.0.1", self.ports["s3.port"]
        keys = {"accessKey": "key", "secretKey": "very-secret"}
        identity = {
            "name": "lab",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self.files = fs.S3FileSystem(
            access_key="key",
            secret_key="very-secret",
            region="us-east-1",
            endpoint_override=self.env()["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(1),
        )

    def env(self, port=None):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.address[1]}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "very-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        flags = [f"-{name}={port}" for name, port in self.ports.items()]
        flags += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3",
            "-s3.port.iceberg=0",
        ]
        flags += [
            "-s3.config=keys.json",
            "-dir=.",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]
        flags += ["-master.volumeSizeLimitMB=200", "-volume.max=30", "-volume.minFreeSpace=0"]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [tool("weed"), "server", *flags], cwd=self.folder, stdout=log, stderr=log
            )

        def takes_objects():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            with contextlib.suppress(OSError):
                socket.create_connection(self.address).close()
                self.files.create_dir("lab")
                self.write("lab/ready", b"yes")
                return True

        wait_until(takes_objects, "the S3 server is up")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def write(self, path, data):
        with self.files.open_output_stream(path) as stream:
            stream.write(data)

    def read(self, path):
        with self.files.open_input_stream(path) as stream:
            return stream.read()

    def objects(self, folder):
        return [
            each
            for each in self.files.get_file_info(fs.FileSelector(folder, recursive=True))
            if each.is_file
        ]
