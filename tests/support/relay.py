"""A TCP relay on loopback whose connections break on request."""

import contextlib
import math
import select
import socket
import socketserver
import threading
import time

import yaml


class TcpRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.cut_after = math.inf  # How many bytes each connection carries before it is closed.
        self.silent_after = math.inf  # How many bytes pass in all before nothing more does.
        self.carried = 0
        self.cuts = 0
        self.target = target
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        with socket.create_connection(self.target) as server, contextlib.suppress(OSError):
            other = {request: server, server: request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            carried = 0
            while carried < self.cut_after:
                source = select.select(other, [], [])[0][0]
                if not (data := source.recv(16384)):
                    return
                if self.carried < self.silent_after:
                    other[source].sendall(data)
                carried += len(data)
                self.carried += len(data)
            self.cuts += 1
            time.sleep(0.03)  # A server drops what it hasn't yet read when the connection closes.


class Relay(TcpRelay):
    """Stands before a cluster's coordinator. `config` is a client.yaml that leads through it."""

    def __init__(self, cluster):
        settings = yaml.safe_load(cluster.config.read_text())
        host, port = settings["address"].split(":")
        super().__init__((host, int(port)))
        self.config = cluster.folder / "relayed.yaml"
        address = f"127.0.0.1:{self.server_address[1]}"
        self.config.write_text(yaml.safe_dump(settings | {"address": address}))
