"""Tables, figures and one web page for a run, several runs or a sweep."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import filelock
import jinja2

from lifelong_jax.report import pages
from lifelong_jax.report.canvas import Picture, styled
from lifelong_jax.report.runs import find_runs
from lifelong_jax.report.tables import shown

__all__ = ["write"]


def write(folders: Sequence[Path], output: Path) -> str:
    """Writes `report.html` and `report/` into `output`, and returns the summary as Markdown."""
    runs = find_runs(folders)
    with styled():
        page = pages.of_one(runs[0]) if len(runs) == 1 else pages.of_several(runs)
    sections = {
        title: kept
        for title, parts in (
            {"Results": sorted(page.headline, key=lambda t: t.folded)} | page.sections
        ).items()
        if (kept := [part for part in parts if isinstance(part, Picture) or part.rows])
    }
    page = replace(page, sections=sections)

    folder = output / "report"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):  # The processes of one sweep may finish together.
        _replace_files(folder, dict(_files(page)))
        (output / "report.html").write_text(_html(page), encoding="utf-8")
    return "\n\n".join([*(table.markdown() for table in page.headline if table.rows), *page.notices])


def _files(page: pages.Page) -> Iterator[tuple[str, bytes]]:
    for parts in page.sections.values():
        for part in parts:
            name = re.sub(r"[^\w-]", "_", part.name)
            if isinstance(part, Picture):
                yield f"{name}.png", part.png
            else:
                yield f"{name}.md", f"{part.markdown()}\n".encode()
                yield f"{name}.csv", part.csv().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Removes what an earlier report wrote, so that no stale table is left, and nothing else."""
    listing = folder / ".files"
    earlier = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    for file in folder.iterdir():
        if file.name in earlier:
            file.unlink()
    listing.write_text("\n".join(files), encoding="utf-8")
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _html(page: pages.Page) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(shown=shown, base64=lambda content: base64.b64encode(content).decode())
    return environment.get_template("page.html").render(page=page)
