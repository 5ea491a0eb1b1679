"""Opens a folder's pages in the headless Chromium on the path."""

import contextlib
import functools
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
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
                page = browser.new_page(viewport={"width": 900, "height": 620})
                page.goto(f"http://127.0.0.1:{server.server_port}/{path}")
                yield page
        finally:
            server.shutdown()
