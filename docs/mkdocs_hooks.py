"""Lets the same Markdown work in the repository and on the site, which MkDocs builds from docs/ alone.

The pages at the top of the repository are added to the site, and so is each source file or folder that a page links to.
"""

import posixpath
import re
from functools import partial
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
# The path in a relative Markdown link or an <img>. Code is matched first, so that it is left alone.
LINK = re.compile(r'```.*?```|`[^`\n]*`|(?:(?<=\]\()|(?<=src="))(?!\w+:)(?P<path>[^)"#\s]+)', re.S)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {f"docs/{file.src_uri}": file.src_uri for file in files.documentation_pages()} | TOP_PAGES
    sources: set[str] = set()

    def relink(page: str, match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page), match["path"]))
        if target in pages or target.startswith("docs/"):
            return pages.get(target) or target.removeprefix("docs/")
        if not (ROOT / target).exists():
            return match[0]  # MkDocs reports it as a broken link
        sources.add(target)
        return f"source/{target}.md"

    for page, uri in pages.items():
        if original := files.get_file_from_path(uri):
            files.remove(original)
        text = LINK.sub(partial(relink, page), (ROOT / page).read_text(encoding="utf-8"))
        files.append(File.generated(config, uri, content=text))
    for path in sorted(sources):
        text = _listing(ROOT / path)
        files.append(File.generated(config, f"source/{path}.md", content=text, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def _listing(path: Path) -> str:
    shown = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return "".join(f"# `{one.relative_to(ROOT)}`\n\n`````\n{one.read_text(encoding='utf-8')}\n`````\n" for one in shown)
