"""Where a dialogue's object comes from: packs, a feature store, or shapes encoded on demand."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from plotllm.data import feature_store, packs
from plotllm.data.annotations import Row, some_of
from plotllm.data.shapes import Shapes, open_shapes
from plotllm.errors import DataError, ShapeError
from plotllm.files.listing import PACK_SUFFIX
from plotllm.model.featuriser import Encoding, Featuriser, patches_for
from plotllm.model.prompting import cited_slots


class Features(Protocol):
    path: Path

    def __contains__(self, object_id: str) -> bool: ...

    def __getitem__(self, object_id: str) -> Encoding: ...

    def is_released(self, object_id: str) -> bool:
        """Whether this is a pack of the authors', for which PartVerse-QA's slots may hold."""


class PackFolder:
    def __init__(self, path: Path, featuriser: Featuriser) -> None:
        self.path, self._featuriser = path, featuriser

    def __contains__(self, object_id: str) -> bool:
        if not (file := self._file(object_id)).is_file():
            return False
        if fault := packs.mismatch(file, self._featuriser):
            raise DataError(f"{file} {fault}")
        return True

    def __getitem__(self, object_id: str) -> Encoding:
        return packs.read_pack(
            self._file(object_id), self._featuriser.k, self._featuriser.encoder.config.width
        )

    def is_released(self, object_id: str) -> bool:
        return packs.pack_encoder(self._file(object_id)) is None

    def _file(self, object_id: str) -> Path:
        return self.path / f"{object_id}{PACK_SUFFIX}"


class EncodedShapes:
    def __init__(self, shapes: Shapes, featuriser: Featuriser) -> None:
        self.path, self.shapes, self._featuriser = shapes.path, shapes, featuriser

    def __contains__(self, object_id: str) -> bool:
        return object_id in self.shapes.ids

    def __getitem__(self, object_id: str) -> Encoding:
        shape = self.shapes.read(object_id)
        return self._featuriser.encode(patches_for(self._featuriser.encoder.config, shape.cloud, shape.up))

    def is_released(self, object_id: str) -> bool:
        return False


def open_features(path: Path, featuriser: Featuriser) -> Features:
    """Open whichever kind `path` is, and refuse features that were made for another model."""
    if not path.exists():
        raise DataError(f"{path} does not exist; expected packs, a feature store or shapes")
    if (path / feature_store.MANIFEST).exists():
        if feature_store.read_manifest(path, {})["layout"] == "packs":
            return PackFolder(path, featuriser)
        return feature_store.FeatureStore(path, featuriser.signature)
    if any(path.glob(f"*{PACK_SUFFIX}")):
        return PackFolder(path, featuriser)
    return EncodedShapes(open_shapes(path), featuriser)


def pair(
    rows: Sequence[Row], sources: Sequence[Features], k: int, skip_missing: bool = False
) -> list[Features | None]:
    """Return each row's source: the first that has its object and, if it cites slots, its partition.

    Any row without one is an error, except that `skip_missing` gives None where no source has the object.
    """

    @cache
    def holders(object_id: str) -> tuple[Features, ...]:
        return tuple(source for source in sources if object_id in source)

    @cache
    def holder_of(object_id: str, partition: str | None) -> Features | None:
        for source in holders(object_id):
            if (
                source.is_released(object_id)
                if partition is None
                else source[object_id].regions.fingerprint == partition
            ):
                return source
        return None

    paired: list[Features | None] = []
    missing, foreign, damaged = set(), [], set()
    for row in rows:
        source = None
        try:
            if not holders(row.object_id):
                missing.add(row.object_id)
            elif not row.cites_slots:
                source = holders(row.object_id)[0]
            elif not _fits(row, k) or (source := holder_of(row.object_id, row.meta.get("partition"))) is None:
                foreign.append(f"{row.place} ({row.object_id})")
        except ShapeError as error:
            damaged.add(str(error))
        paired.append(source)

    places, faults = ", ".join(str(source.path) for source in sources), []
    if missing and not skip_missing:
        faults.append(f"{len(missing)} objects are not in {places}: {some_of(sorted(missing))}")
    if damaged:
        faults.append(f"{len(damaged)} objects cannot be read: {some_of(sorted(damaged), 3)}")
    if foreign:
        faults.append(
            f"{len(foreign)} rows cite slots of another partition than the K = {k} one in {places}: "
            f"{some_of(foreign, 3)}. PartVerse-QA holds only for its released packs, and questions from "
            "`plotllm build-qa` only for the features that they were built with"
        )
    if faults:
        raise DataError("\n".join(faults))
    return paired


def _fits(row: Row, k: int) -> bool:
    return row.meta.get("bcp_k", k) == k and all(slot < k for slot in cited_slots(" ".join(row.turns)))
