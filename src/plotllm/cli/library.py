"""A library of assets: index, search, catalogue and duplicates."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import plotllm
from plotllm.cli import options as o
from plotllm.cli.job import print_result
from plotllm.cli.startup import preload
from plotllm.errors import SettingError

Index = Annotated[Path, Argument(help="A folder that `plotllm index` wrote.", show_default=False)]
Maker = Annotated[
    str | None, Option("--model", help="general, or a model taught from it. [default: the index's own]")
]
Lines = Annotated[bool, Option("--json", help="Print JSON Lines.")]


def index(
    folder: Annotated[
        Path, Argument(help="The folder of 3D files, with its subfolders.", show_default=False)
    ],
    out: Annotated[Path, Option(help="The index to make or update.", show_default=False)],
    up: Annotated[
        str | None, Option(help="x, y, z, -x, -y or -z, for files that declare none. [default: estimated]")
    ] = None,
    model: Maker = None,
    device: o.Device = None,
) -> None:
    """Index a folder of 3D files for search. Run it again to take in changes."""
    from plotllm.library.indexing import update_index
    from plotllm.progress import note

    changes = update_index(folder, out, model, device, up)
    counts = {
        "indexed": changes.added,
        "moved or copied": changes.moved,
        "removed": changes.removed,
        "unchanged": changes.unchanged,
        "could not be read": len(changes.problems),
    }
    if any(counts.values()):  # under torchrun, only the first process has any
        note(f"{out}: {', '.join(f'{count:,} {what}' for what, count in counts.items() if count)}")
    if changes.problems:
        raise typer.Exit(1)


def search(
    index: Index,
    text: Annotated[str | None, Argument(help='What the whole is, such as "a red truck".')] = None,
    has: Annotated[list[str] | None, Option(help="A part that it must have. May be repeated.")] = None,
    without: Annotated[list[str] | None, Option(help="A part that it must lack. May be repeated.")] = None,
    like: Annotated[Path | None, Option(help="A 3D file that it should resemble.")] = None,
    part: Annotated[str | None, Option(help="Compare only this part with that of --like.")] = None,
    top: Annotated[int, Option(min=1, help="The most hits.")] = 10,
    as_json: Lines = False,
    out: Annotated[
        list[Path] | None, Option(help="Save as .png (a contact sheet), .csv or .jsonl. May be repeated.")
    ] = None,
    model: Maker = None,
    device: o.Device = None,
) -> None:
    """Search an index by what its assets are and which parts they have."""
    from plotllm.library import listings
    from plotllm.progress import note

    library = plotllm.Library(index, model, device)
    for each in out or []:
        listings.check_listing(each, (".png", *listings.TABLES), library)
        if each.suffix.lower() == ".png" and top > listings.MOST_PICTURES:
            raise SettingError(f"a contact sheet holds up to {listings.MOST_PICTURES} hits; lower --top")
    preload("plotllm.inference.model")
    hits = library.search(text, has=_parts(has), without=_parts(without), like=like, part=part, top=top)
    if not hits:
        note("nothing matches")
    elif as_json:
        _print_lines(hit.to_dict() for hit in hits)
    else:
        rows = [
            [f"{hit.score:.2f}", hit.name, *(f"{p:.0%}" for p in hit.matched.values()), hit.caption]
            for hit in hits
        ]
        _print_table([["score", "file", *hits[0].matched, "caption"], *rows])
    for each in out or []:
        if each.suffix.lower() == ".png":
            listings.save_sheet(library, hits, each)
        else:
            listings.save_rows((hit.to_dict() for hit in hits), each, ["score", *listings.CATALOGUE])
        note(f"wrote {each}")


def catalogue(
    index: Index,
    out: Annotated[Path | None, Option(help="Save as .csv or .jsonl. [default: print JSON Lines]")] = None,
) -> None:
    """List each asset's kind, caption, parts and size."""
    from plotllm.library import listings
    from plotllm.progress import note

    library = plotllm.Library(index)
    rows = (asset.to_dict() for asset in library)
    if out is None:
        _print_lines(rows)
    else:
        listings.check_listing(out, listings.TABLES, library)
        listings.save_rows(rows, out)
        note(f"wrote {out}")


def duplicates(index: Index, as_json: Lines = False) -> None:
    """List the files that hold the same object, in any format, pose, scale or colours."""
    from plotllm.progress import note

    groups = plotllm.Library(index).duplicates()
    if not groups:
        note("no duplicates")
    elif as_json:
        _print_lines({"files": [str(asset.file) for asset in group]} for group in groups)
    else:
        rows = [
            [str(number), asset.name, f"{asset.faces or asset.points:,}", asset.caption]
            for number, group in enumerate(groups, 1)
            for asset in group
        ]
        _print_table([["group", "file", "faces or points", "caption"], *rows])


def _parts(options: list[str] | None) -> list[str]:
    return [part.strip() for each in options or [] for part in each.strip(", ").split(",")]


def _print_lines(rows: Iterable[dict[str, Any]]) -> None:
    for row in rows:
        print_result(json.dumps(row))


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """One line a row, however narrow the terminal, so that a name can be copied and a line searched for."""
    cells = [["".join(each if each.isprintable() else "?" for each in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_result("  ".join(map(str.ljust, row, widths)).rstrip())
