"""A local server that answers as the Hub does, and misbehaves on request."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "abcd"
NAME = "lab/tiny"

# The Hub's own words, as huggingface_hub's users have reported them.
NOT_LOGGED_IN = (
    f"Access to model {NAME} is restricted. You must have access to it and be authenticated to "
    "access it. Please log in."
)
NOT_AUTHORIZED = f"Access to model {NAME} is restricted and you are not in the authorized list."


class FakeHub:
    """Small files redirect within the Hub. Large ones redirect to storage under another name."""

    def __init__(self, folder):
        self.files = {
            str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
        self.pages_served = 0
        self.token = None
        self.gated = False  # Otherwise a repository that needs the token is private.
        self.other_tokens = []  # These are valid, but their accounts have no access.
        self.errors = []  # For the next requests to the Hub: a status, or a status and headers.
        self.requests = []  # The time and the headers of each request to the Hub.
        self.oversized = {}  # Sizes to announce for files that storage then refuses.
        self.damage = []  # For the next downloads: "cut", "flip" or "ignore range".
        self.downloads = []  # The headers of each request to storage.
        self.gate = threading.Event()  # Downloads stop halfway while it is clear.
        self.gate.set()
        self.servers = []
        self.storage = self._serve(self._storage).replace("127.0.0.1", "localhost")
        self.endpoint = self._serve(self._hub)

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": "",
            "HF_TOKEN": "",
        }

    def mirror(self):
        """The address of another server, which redirects every request to the Hub."""
        return self._serve(
            lambda request: request.reply(308, {"Location": self.endpoint + request.path})
        )

    def close(self):
        self.gate.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def _serve(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def reply(self, status, headers=None, body=b""):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def do_GET(self):
                answer(self)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *_: None  # Tests kill clients in the middle of a reply.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def _hub(self, request):
        self.requests.append((time.monotonic(), request.headers))
        if self.errors:
            error = self.errors.pop(0)
            return request.reply(*error) if isinstance(error, tuple) else request.reply(error)
        if "/lab/renamed/" in request.path:
            return request.reply(
                307, {"Location": self.endpoint + request.path.replace("renamed", "tiny")}
            )
        allowed = not self.token or request.headers["Authorization"] == f"Bearer {self.token}"
        if allowed and request.path.startswith(f"/api/datasets/{NAME}/"):
            return self._listing(request)
        path = re.fullmatch(
            rf"(?:(/api/resolve-cache/models)|/datasets)?/{NAME}(?:/resolve)?/(\w+)/(.+)",
            unquote(request.path),
        )
        if not path or not allowed:
            return self._refuse(request, gated=self.gated and NAME in request.path)
        cached, revision, name = path.groups()
        if revision not in ("main", COMMIT):
            return request.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": COMMIT}
        if name not in self.files:
            return request.reply(404, {**headers, "X-Error-Code": "EntryNotFound"})
        body = self.files[name]
        if not name.endswith((".json", ".md")):
            headers["X-Linked-Etag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            headers["X-Linked-Size"] = self.oversized.get(name, len(body))
            return request.reply(302, {**headers, "Location": f"{self.storage}/{quote(name)}"})
        if not cached:
            location = f"/api/resolve-cache/models/{NAME}/{COMMIT}/{name}"
            return request.reply(307, {**headers, "Location": location})
        return request.reply(
            200, {**headers, "ETag": f'W/"{hashlib.sha1(body).hexdigest()}"'}, body
        )

    def _refuse(self, request, gated):
        token = (request.headers["Authorization"] or "").removeprefix("Bearer ")
        known = token in (self.token, *self.other_tokens)
        if gated:
            status, words = (403, NOT_AUTHORIZED) if known else (401, NOT_LOGGED_IN)
        elif known:
            status, words = 404, "Repository not found"
        else:
            status, words = 401, "Invalid username or password."
        code = "GatedRepo" if gated else "RepoNotFound"
        return request.reply(status, {"X-Error-Code": code, "X-Error-Message": words})

    def _listing(self, request):
        """Two entries a page, with the next page in a Link header."""
        url = urlsplit(request.path)
        kind, revision = url.path.split("/")[-2:]
        if revision not in ("main", COMMIT):
            return request.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if kind == "revision":
            return request.reply(200, body=json.dumps({"id": NAME, "sha": COMMIT}).encode())
        folders = {name.rpartition("/")[0] for name in self.files} - {""}
        entries = [
            {
                "type": "directory" if name in folders else "file",
                "path": name,
                "oid": COMMIT,
                "size": len(self.files.get(name, "")),
            }
            for name in sorted([*folders, *self.files])
        ]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        link = f'<{self.endpoint}{url.path}?recursive=true&cursor={start + 2}>; rel="next"'
        self.pages_served += 1
        headers = {"Link": link} if start + 2 < len(entries) else {}
        return request.reply(200, headers, json.dumps(entries[start : start + 2]).encode())

    def _storage(self, request):
        self.downloads.append(request.headers)
        damage = self.damage.pop(0) if self.damage else None
        name = unquote(request.path[1:])
        if name in self.oversized:
            request.reply(400)
            return
        body = self.files[name]
        wanted = re.fullmatch(r"bytes=(\d+)-", request.headers["Range"] or "")
        if wanted and damage != "ignore range":
            span = f"bytes {wanted[1]}-{len(body) - 1}/{len(body)}"
            body = body[int(wanted[1]) :]
            request.reply(206, {"Content-Range": span, "Content-Length": len(body)})
        else:
            request.reply(200, {"Content-Length": len(body)})
        request.wfile.write(body[: len(body) // 2])
        self.gate.wait()
        if damage == "flip":
            request.wfile.write(body[len(body) // 2 : -1] + bytes([body[-1] ^ 1]))
        elif damage != "cut":
            request.wfile.write(body[len(body) // 2 :])
