"""Headless Chromium, driven over its DevTools pipe. It can reach only loopback."""

import base64
import json
import os
import subprocess
import tempfile

from support.needs import tool
from support.programs import wait_until


class Browser:
    def __enter__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        flags = "--headless --no-sandbox --no-proxy-server --disable-background-networking"
        flags += f" --disable-gpu --remote-debugging-pipe --user-data-dir={self.profile.name}"
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        # It takes commands on descriptor 3, and answers on 4.
        words = [
            "sh",
            "-c",
            'exec "$@" 3<&0 4>&1 >/dev/null',
            "-",
            tool("chromium"),
            *flags.split(),
            rules,
        ]
        self.process = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.received, self.calls, self.session = b"", 0, {}
        self.requests, self.errors = [], []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()
        self.profile.cleanup()

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\0")
        while (message := self.next_message()).get("id") != self.calls:
            kind, news = message.get("method"), message.get("params", {})
            if kind == "Network.requestWillBeSent":
                self.requests.append(news["request"]["url"])
            level = news.get("type") or news.get("entry", {}).get("level")
            if kind == "Runtime.exceptionThrown" or level == "error":
                self.errors.append(news)
        assert "result" in message, message
        return message["result"]

    def next_message(self):
        while b"\0" not in self.received:
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.received += more
        message, self.received = self.received.split(b"\0", 1)
        return json.loads(message)

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def value(self, script):
        """None if the script throws, as it does for an element that isn't there yet."""
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get(
            "value"
        )

    def until(self, script):
        return wait_until(lambda: self.value(script), script, timeout=60)

    def open(self, link, words):
        self.call("Page.navigate", url=link.strip())
        self.until(f"document.body.innerText.includes({json.dumps(words)})")

    def each(self, selector, expression="e.textContent"):
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})"
        )

    def box(self, selector):
        found = f"document.querySelector({json.dumps(selector)})"
        return self.until(
            f"{found}.scrollIntoView({{block: 'center'}}), {found}.getClientRects()[0].toJSON()"
        )

    def mouse(self, kind, box, across=0.5):
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        self.call(
            "Input.dispatchMouseEvent",
            type=f"mouse{kind}",
            button="left",
            buttons=int(kind != "Released"),
            clickCount=1,
            **place,
        )

    def click(self, selector, across=0.5):
        box = self.box(selector)
        self.mouse("Pressed", box, across)
        self.mouse("Released", box, across)

    def drag(self, selector, start, end):
        box = self.box(selector)
        for kind, across in (
            ("Pressed", start),
            ("Moved", (start + end) / 2),
            ("Moved", end),
            ("Released", end),
        ):
            self.mouse(kind, box, across)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def select(self, selector, value):
        found = f"document.querySelector({json.dumps(selector)})"
        self.until(
            f"({found}.value = {json.dumps(value)}, {found}.value == {json.dumps(value)})"
            f" && {found}.dispatchEvent(new Event('input', {{bubbles: true}}))"
        )

    def screenshot(self):
        """The whole page, as a PNG."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        return base64.b64decode(
            self.call("Page.captureScreenshot", clip=size, captureBeyondViewport=True)["data"]
        )
