"""Headless Chromium, which can reach nothing but loopback."""

import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


def render(address, folder, *flags):
    """The page's elements once it is idle, and what it logged. It leaves `folder/page.png`."""
    command = [CHROMIUM, *_FLAGS, f"--user-data-dir={folder / 'profile'}", *flags]
    command += ["--enable-logging=stderr", "--virtual-time-budget=60000", "--dump-dom"]
    command += [f"--screenshot={folder / 'page.png'}", address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    return parse(done.stdout), [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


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
