"""Headless Chromium, which can reach nothing but loopback."""

import base64
import json
import os
import shutil
import subprocess
import time
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--no-proxy-server", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


def render(address, folder, size=(1040, 1070), ready="true"):
    """The page's elements once `ready` holds, and what it logged. It leaves `folder/page.png`."""
    command = [CHROMIUM, *_FLAGS, f"--user-data-dir={folder / 'profile'}", "about:blank"]
    # Chromium takes commands on the descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            tab = _Tab(process)
            screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
            tab.call("Emulation.setDeviceMetricsOverride", **screen)
            tab.call("Log.enable")
            tab.call("Page.navigate", url=address)
            loaded = "document.readyState == 'complete' && location.href != 'about:blank'"
            deadline = time.monotonic() + 300
            while not tab.evaluate(f"{loaded} && ({ready})"):
                assert time.monotonic() < deadline, tab.evaluate("document.body.innerText")
                time.sleep(0.2)
            tab.evaluate("Promise.allSettled(document.getAnimations().map(each => each.finished))")
            image = tab.call("Page.captureScreenshot")["data"]
            (folder / "page.png").write_bytes(base64.b64decode(image))
            page = parse(tab.evaluate("document.documentElement.outerHTML"))
            tab.call("Browser.close")
        except BaseException:
            process.kill()
            raise
    return page, tab.log


class _Tab:
    """The DevTools protocol: JSON messages, each ended by a zero byte."""

    def __init__(self, process):
        self._process, self._session, self._unread, self.log = process, {}, b"", []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True)
        return answer["result"].get("value")

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (answer := self._receive()):
            if answer["method"] == "Log.entryAdded":
                self.log.append(answer["params"]["entry"]["text"])
        assert "result" in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


def parse(html):
    builder = ElementTree.TreeBuilder()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            builder.start(tag, dict(attributes))
            if tag in ("meta", "link", "input", "br", "img"):
                builder.end(tag)

        def handle_endtag(self, tag):
            builder.end(tag)

        def handle_data(self, data):
            builder.data(data)

    Parser().feed(html.strip())
    return builder.close()


def texts(root, path):
    return ["".join(element.itertext()) for element in root.iterfind(path)]
