"""Tables, figures and one web page for a run, several runs or a sweep."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import filelock
import jinja2

from lifelong_jax.errors import UserError
from lifelong_jax.report import pages
from lifelong_jax.report.canvas import Picture, styled
from lifelong_jax.report.runs import find_runs
from lifelong_jax.report.tables import shown
from lifelong_jax.storage.run_folder import write_whole

__all__ = ["check_is_ours", "write"]

# In the head of every page that any release has written, and unlikely in any other.
_SIGNATURE = b"tr.paper td { padding-top: 0; border-top: 0; color: #667085; }"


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

    folder, files = output / "report", dict(_files(page))
    check_is_ours(output, files)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):  # The processes of one sweep may finish together.
        _replace_files(folder, files)
        write_whole(output / "report.html", _html(page))
    return "\n\n".join([*(table.markdown() for table in page.headline if table.rows), *page.notices])


def check_is_ours(output: Path, names: Iterable[str] = ()) -> None:
    """Refuses if `report.html`, or one of these files in `report/`, is there and no report wrote it."""
    page, folder = output / "report.html", output / "report"
    taken = [folder / name for name in sorted({*names} - _listed(folder))]
    if not (page.is_file() and _SIGNATURE in page.read_bytes()):
        taken.append(page)
    if not folder.is_dir():
        taken.append(folder)
    for path in taken:
        if path.exists(follow_symlinks=False):
            raise UserError(
                f"{path} is not from a report, and would be overwritten. Move it, or choose another folder."
            )


def _listed(folder: Path) -> set[str]:
    """The files that the last report wrote."""
    listing = folder / ".files"
    return set(listing.read_text(encoding="utf-8").splitlines()) if listing.is_file() else set()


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
    # A file is listed from before it is written until after it is removed, wherever the process dies.
    listing, earlier = folder / ".files", _listed(folder)
    write_whole(listing, "\n".join(sorted(earlier | files.keys())))
    for file in list(folder.iterdir()):
        if file.name in earlier:
            file.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    write_whole(listing, "\n".join(files))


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
