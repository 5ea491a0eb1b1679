"""Opens a folder's pages in the headless Chromium on the path."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def page_of(folder: Path, path: str = "") -> Iterator[Page]:
    handler = functools.partial(_QuietHandler, directory=folder)
    # Chromium starts Vulkan too, and a validation layer would report its faults as pyxc's.
    variables = {name: text for name, text in os.environ.items() if not name.startswith("VK_")}
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            program = shutil.which("chromium")
            with driver.chromium.launch(executable_path=program, env=variables) as browser:
                page = browser.new_page(viewport={"width": 900, "height": 620})
                page.goto(f"http://127.0.0.1:{server.server_port}/{path}")
                yield page
        finally:
            server.shutdown()
