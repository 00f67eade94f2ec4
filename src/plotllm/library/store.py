"""An index on disk: a folder that holds one SQLite database.

Each change is a short transaction, so a kill loses nothing that was written, and a search never sees half an
asset. The journal is SQLite's default one, which also works on network and read-only disks.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plotllm.atomic import atomic_path
from plotllm.errors import DataError
from plotllm.library.entries import Entry, Facts, Regions, Sighting, Thumbnails

DATABASE = "library.sqlite"
FORMAT_VERSION = 1  # it also stands for the image models, whose vectors an index holds
BLOCK = 1024  # assets whose signs are stored together
PAGE = 2000  # rows that one read takes, so that a long listing never holds up a writer
PATIENCE = 120  # seconds to wait for another process's transaction
HALF, SINGLE = "<f2", "<f4"

# Files with the same contents share an asset. A row's large columns come last, where reading the small ones
# never touches them.
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE files (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, asset INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX files_by_asset ON files (asset);
CREATE TABLE assets (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT, sides TEXT, stamp TEXT,
    baseline REAL, colours BLOB, form BLOB, summary BLOB, look BLOB, facts TEXT, sightings TEXT, masks BLOB,
    of_cell BLOB, areas BLOB, scales BLOB, usual BLOB, words BLOB, looks BLOB, pictures BLOB, cells BLOB
);
CREATE INDEX assets_by_digest ON assets (digest);
CREATE TABLE sightings (name TEXT, rank INT, asset INT, PRIMARY KEY (name, rank, asset)) WITHOUT ROWID;
CREATE TABLE blocks (id INTEGER PRIMARY KEY, ids BLOB, centre BLOB, scales BLOB, baselines BLOB, bits BLOB);
"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_REGIONS = "words, scales, usual, of_cell, areas"


class Contents(NamedTuple):
    """What tells a file from every other, wherever it lies."""

    digest: str  # of its ending and bytes
    sides: str  # of the side files that it found
    stamp: str  # as `Shape.stamp`, which lists the side files that it looks for


class Block(NamedTuple):
    """Some summaries, each as `centre` plus or minus its scale in every dimension."""

    ids: np.ndarray
    centre: np.ndarray
    scales: np.ndarray
    baselines: np.ndarray
    bits: np.ndarray  # uint8 (A, 96)


class Wholes(NamedTuple):
    """What some assets are like as wholes. The fields are `Entry`'s, stacked."""

    ids: np.ndarray
    baselines: np.ndarray
    colours: np.ndarray
    summaries: np.ndarray
    looks: np.ndarray


def is_index(folder: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(folder).expanduser() / DATABASE)  # noqa: PTH113, which may raise


def create(folder: Path, settings: Mapping[str, Any]) -> None:
    with (
        atomic_path(folder / DATABASE) as scratch,
        _explained(folder),
        closing(sqlite3.connect(scratch)) as db,
    ):
        db.executescript(SCHEMA)
        Store(db).record(settings)
        db.commit()


@contextmanager
def opened(folder: Path) -> Iterator["Store"]:
    """Yield the store, for this thread alone."""
    if not is_index(folder):
        raise DataError(f"{folder} is not an index; make one with: plotllm index FOLDER --out INDEX")
    address = f"{(folder / DATABASE).absolute().as_uri()}?mode=rw"  # which reads where it may not write
    with _explained(folder), closing(sqlite3.connect(address, PATIENCE, uri=True)) as db:
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise DataError(
                f"{folder} has format version {version}, and this plotllm reads up to {FORMAT_VERSION}. "
                "Upgrade plotllm, or index the files again with another --out"
            )
        db.execute("PRAGMA trusted_schema = OFF")
        yield Store(db)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        is_damaged = error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"))
        fix = "; it is damaged, so delete it and index the files again" if is_damaged else ""
        raise DataError(f"cannot use the index {folder} ({error}){fix}") from error


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._stale = db, set[int]()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """See one state of the index throughout. A writer waits meanwhile."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Make all of some changes, or none."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            while self._stale:
                self._pack(self._stale.pop())

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT * FROM settings")}

    def record(self, settings: Mapping[str, Any]) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._db.executemany("REPLACE INTO settings VALUES (?, ?)", rows)

    # Files

    def count(self) -> int:
        return self._db.execute("SELECT count(*) FROM files").fetchone()[0]

    def file(self, name: str) -> tuple[str, int] | None:
        """Return a file's stamp and asset. A name is a POSIX path within the library's folder."""
        return self._db.execute(
            "SELECT stamp, asset FROM files WHERE path = ?", [os.fsencode(name)]
        ).fetchone()

    def page(self, after: str, count: int = PAGE) -> list[tuple[str, int]]:
        """Return the names and assets of the files that come next after a name."""
        query = "SELECT path, asset FROM files WHERE path > ? ORDER BY path LIMIT ?"
        rows = self._db.execute(query, [os.fsencode(after), count])
        return [(os.fsdecode(path), asset) for path, asset in rows]

    def files(self) -> Iterator[tuple[str, int]]:
        after = ""
        while rows := self.page(after):
            yield from rows
            after = rows[-1][0]

    def names(self, ids: Iterable[int]) -> list[tuple[str, int]]:
        rows = self._among("SELECT path, asset FROM files WHERE asset", ids)
        return [(os.fsdecode(path), asset) for path, asset in rows]

    def link(self, name: str, stamp: str, asset: int) -> None:
        self._db.execute("REPLACE INTO files VALUES (?, ?, ?)", [os.fsencode(name), stamp, asset])

    def unlink(self, name: str) -> None:
        self._db.execute("DELETE FROM files WHERE path = ?", [os.fsencode(name)])

    # Assets

    def newest(self) -> int:
        """Return the highest asset number, which is about their count but takes no time to find."""
        return self._db.execute("SELECT max(id) FROM assets").fetchone()[0] or 0

    def twins(self, digest: str) -> list[tuple[int, Contents]]:
        rows = self._db.execute("SELECT id, digest, sides, stamp FROM assets WHERE digest = ?", [digest])
        return [(asset, Contents(*contents)) for asset, *contents in rows]

    def add(self, name: str, contents: Contents, entry: Entry) -> None:
        known = [asset for asset, twin in self.twins(contents.digest) if twin.sides == contents.sides]
        self.link(name, contents.stamp, known[0] if known else self._insert(contents, entry))

    def prune(self) -> None:
        """Drop the assets that no file has."""
        unused = "SELECT id FROM assets INDEXED BY assets_by_digest WHERE id NOT IN (SELECT asset FROM files)"
        for (asset,) in self._db.execute(unused).fetchall():
            rows = _ranked(asset, self.sightings([asset])[asset])
            self._db.executemany("DELETE FROM sightings WHERE (name, rank, asset) = (?, ?, ?)", rows)
            self._db.execute("DELETE FROM assets WHERE id = ?", [asset])
            self._stale.add(asset // BLOCK)

    def blocks(self) -> Iterator[Block]:
        for _, ids, *numbers, bits in self._db.execute("SELECT * FROM blocks"):
            ids = np.frombuffer(ids, "<i8")
            centre, scales, baselines = (np.frombuffer(each, SINGLE) for each in numbers)
            yield Block(ids, centre, scales, baselines, np.frombuffer(bits, np.uint8).reshape(len(ids), -1))

    def likeliest(self, name: str, count: int) -> list[int]:
        """Return the assets on which a part was most surely seen."""
        query = "SELECT asset FROM sightings WHERE name = ? ORDER BY rank DESC LIMIT ?"
        return [asset for (asset,) in self._db.execute(query, [name, count])]

    def wholes(self, ids: Iterable[int]) -> Wholes:
        rows = self._among("SELECT id, baseline, colours, summary, look FROM assets WHERE id", ids)
        found, baselines, *blobs = zip(*rows, strict=True)
        return Wholes(np.array(found), np.array(baselines, np.float32), *map(_stacked, blobs))

    def shared(self) -> list[int]:
        """Return the assets that several files have."""
        return [
            each for (each,) in self._db.execute("SELECT asset FROM files GROUP BY asset HAVING count(*) > 1")
        ]

    def forms(self) -> tuple[np.ndarray, np.ndarray]:
        ids, forms, query = [0], [], f"SELECT id, form FROM assets WHERE id > ? ORDER BY id LIMIT {PAGE}"
        while rows := self._db.execute(query, ids[-1:]).fetchall():
            ids += [asset for asset, _ in rows]
            forms.append(_stacked([form for _, form in rows]))
        return np.array(ids[1:]), np.concatenate(forms or [np.zeros((0, 1))])

    def facts(self, ids: Iterable[int]) -> dict[int, Facts]:
        rows = self._among("SELECT id, facts FROM assets WHERE id", ids)
        return {asset: Facts(**json.loads(facts)) for asset, facts in rows}

    def sightings(self, ids: Iterable[int], names: Set[str] | None = None) -> dict[int, dict[str, Sighting]]:
        rows = self._among("SELECT id, sightings FROM assets WHERE id", ids)
        return {asset: _sightings(each, names) for asset, each in rows}

    def regions(self, ids: Iterable[int]) -> Iterator[tuple[int, Regions]]:
        for asset, *blobs in self._among(f"SELECT id, {_REGIONS} FROM assets WHERE id", ids):
            yield asset, _regions(*blobs)

    def entry(self, asset: int) -> Entry:
        columns = "facts, sightings, baseline, masks, looks, pictures, cells, summary, colours, look, form"
        row = self._db.execute(f"SELECT {columns}, {_REGIONS} FROM assets WHERE id = ?", [asset]).fetchone()
        facts, sightings, baseline, masks, looks, pictures, cells = row[:7]
        summary, colours, look, form = (_stacked([each])[0] for each in row[7:11])
        sightings, regions = _sightings(sightings), _regions(*row[11:])
        bits = np.frombuffer(masks, np.uint8).reshape(len(sightings), -1)
        return Entry(
            Facts(**json.loads(facts)),
            summary,
            baseline,
            colours,
            look,
            form,
            sightings,
            np.unpackbits(bits, axis=1, count=len(regions.areas)).view(bool),
            regions,
            np.frombuffer(looks, np.int8).reshape(len(regions.scales), -1),
            Thumbnails(pictures, cells),
        )

    def _among(self, query: str, ids: Iterable[int]) -> sqlite3.Cursor:
        return self._db.execute(f"{query} {_AMONG}", [json.dumps([int(each) for each in ids])])

    def _insert(self, contents: Contents, entry: Entry) -> int:
        regions = entry.regions
        row = [
            *contents,
            entry.baseline,
            *(each.astype(HALF).tobytes() for each in (entry.colours, entry.form, entry.summary, entry.look)),
            json.dumps(entry.facts._asdict()),
            json.dumps(entry.sightings),
            np.packbits(entry.masks, axis=1).tobytes(),
            regions.of_cell.tobytes(),
            *(each.astype(SINGLE).tobytes() for each in (regions.areas, regions.scales, regions.usual)),
            regions.words.tobytes(),
            entry.looks.tobytes(),
            entry.thumbnails.pictures,
            entry.thumbnails.cells,
        ]
        asset = self._db.execute(f"INSERT INTO assets VALUES (NULL{', ?' * len(row)})", row).lastrowid
        assert asset is not None
        self._db.executemany("INSERT INTO sightings VALUES (?, ?, ?)", _ranked(asset, entry.sightings))
        self._stale.add(asset // BLOCK)
        return asset

    def _pack(self, block: int) -> None:
        query = "SELECT id, baseline, summary FROM assets WHERE id >= ? AND id < ?"
        self._db.execute("DELETE FROM blocks WHERE id = ?", [block])
        if not (rows := self._db.execute(query, [block * BLOCK, (block + 1) * BLOCK]).fetchall()):
            return
        ids, baselines, blobs = zip(*rows, strict=True)
        summaries = _stacked(blobs)
        rest = summaries - (centre := summaries.mean(axis=0))
        # The scale at which the signs' product with the rest itself is exact.
        scales = np.square(rest).sum(axis=1) / np.abs(rest).sum(axis=1).clip(1e-9)
        numbers = [np.asarray(each, SINGLE).tobytes() for each in (centre, scales, baselines)]
        row = [block, np.array(ids, "<i8").tobytes(), *numbers, np.packbits(rest > 0).tobytes()]
        self._db.execute("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)", row)


def _sightings(text: str, names: Set[str] | None = None) -> dict[str, Sighting]:
    seen = json.loads(text)
    return {name: Sighting(*seen[name]) for name in (seen if names is None else seen.keys() & names)}


def _ranked(asset: int, sightings: Mapping[str, Sighting]) -> list[tuple[str, int, int]]:
    return [(name, round(10_000 * each.strength), asset) for name, each in sightings.items()]


def _stacked(blobs: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(blobs), HALF).reshape(len(blobs), -1).astype(np.float32)


def _regions(words: bytes, scales: bytes, usual: bytes, of_cell: bytes, areas: bytes) -> Regions:
    numbers = np.frombuffer(scales, SINGLE)
    return Regions(
        np.frombuffer(words, np.int8).reshape(len(numbers), -1),
        numbers,
        np.frombuffer(usual, SINGLE),
        np.frombuffer(of_cell, np.uint8),
        np.frombuffer(areas, SINGLE),
    )
