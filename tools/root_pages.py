"""MkDocs hooks that put the README and its neighbours in the site, as if they lay in `docs/`."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).parent
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        files.append(File.generated(config, name, abs_src_path=str(root / name)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links are written for the repository, where they go into `docs/` and out of it."""
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown)
