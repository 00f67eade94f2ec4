"""Everything that the page and the API can do. Slow work runs in threads, so the server stays responsive."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

import anyio
from anyio import to_thread
from anyio.from_thread import check_cancelled

from plotllm import Model, Object, Selections
from plotllm.examples import EXAMPLES, write_example
from plotllm.geometry.cloud import Up
from plotllm.web import display, schemas
from plotllm.web.limits import ANSWERS_AT_ONCE, FILES_AT_ONCE, MB, Limits
from plotllm.web.store import Store
from plotllm.web.uploads import Stored, save_upload

Result = TypeVar("Result")


class Service:
    def __init__(self, model: Model, limits: Limits) -> None:
        # Answers, errors and exports name the model, and a folder's path is not for clients.
        folder = Path(model.name).expanduser()
        # An answer stops at its next token once the task that awaits it is cancelled.
        self.model = model.serving(folder.resolve().name if folder.is_dir() else model.name, check_cancelled)
        self.limits = limits
        self._store = Store(self.model, limits)
        self._root = Path(tempfile.mkdtemp(prefix="plotllm-"))
        self._answers = anyio.Semaphore(ANSWERS_AT_ONCE)
        # Always the same threads, because the allocator keeps what each thread once needed.
        self._files = ThreadPoolExecutor(FILES_AT_ONCE)
        self.examples = {name: write_example(name, self._root / "examples") for name in EXAMPLES}

    def preload(self, path: Path, up: Up | None) -> None:
        """Encode a file before the server starts, so that a bad one stops it from starting."""
        self._store.add(Stored(path), up)

    def close(self) -> None:
        self._files.shutdown(wait=False, cancel_futures=True)
        shutil.rmtree(self._root, ignore_errors=True)

    def status(self) -> schemas.Status:
        return schemas.Status(
            model=self.model.name,
            device=self.model.device,
            dtype=self.model.dtype,
            part_tokens=self.model.config.part_tokens,
            limits=self.limits,
            memory_used_mb=self._store.memory_bytes / MB,
            answers_running=ANSWERS_AT_ONCE - self._answers.value,
        )

    async def upload(self, files: Sequence[tuple[str, BinaryIO]], up: Up | None) -> schemas.ObjectInfo:
        def add() -> str:
            return self._store.add(save_upload(files, self._root, self.limits.upload_mb), up)

        return await self.info(await self._work(add))

    async def open(self, path: Path, up: Up | None = None) -> schemas.ObjectInfo:
        """Open one of the server's own files. No part of `path` may come from a client."""
        return await self.info(await self._work(lambda: self._store.add(Stored(path), up)))

    async def info(self, object_id: str) -> schemas.ObjectInfo:
        opened = await self._work(lambda: self._store.get(object_id))
        return schemas.ObjectInfo(id=object_id, notices=opened.notices, **opened.object.to_dict())

    async def turn(self, object_id: str, up: str) -> schemas.ObjectInfo:
        await self._work(lambda: self._store.turn(object_id, up))
        return await self.info(object_id)

    def delete(self, object_id: str) -> None:
        self._store.remove(object_id)

    async def find(self, object_id: str, finding: schemas.Finding) -> schemas.Found:
        found = await self._consult(object_id, lambda whole: whole.find(finding.text))
        return schemas.Found(
            text=found.text,
            unsure=found.unsure,
            meaning=found.meaning,
            confidence=found.confidence,
            **schemas.Part.of(found).model_dump(),
        )

    async def parts(self, object_id: str) -> list[schemas.Part]:
        return [schemas.Part.of(each) for each in await self._consult(object_id, Object.parts)]

    async def describing(self, object_id: str, describing: schemas.Describing) -> schemas.Asking:
        question = await self._consult(object_id, lambda whole: whole.describing(describing.slots))
        return schemas.Asking(question=question, **describing.model_dump(exclude={"slots"}))

    async def ask(
        self, object_id: str, asking: schemas.Asking
    ) -> AsyncIterator[schemas.Piece | schemas.Answer]:
        """Yield the text as it is decoded, then the whole answer."""
        async with self._answers:
            chat = (await to_thread.run_sync(self._store.get, object_id)).object.chat(asking.history)
            pieces = await to_thread.run_sync(lambda: chat.stream(asking.question, **asking.options()))
            while piece := await to_thread.run_sync(next, pieces, ""):
                yield schemas.Piece(piece=piece)
        assert chat.last is not None
        answer = chat.last
        parts = [schemas.Part.of(each) for each in await to_thread.run_sync(lambda: answer.parts)]
        yield schemas.Answer(parts=parts, **answer.to_dict())

    async def export(self, object_id: str, exporting: schemas.Exporting) -> bytes:
        parts = await self.parts(object_id) if exporting.parts is None else exporting.parts

        def save(whole: Object, path: Path) -> None:
            chosen = _selections(whole, parts)
            (chosen.instances if exporting.instances else chosen).save(path)

        return await self._written(object_id, exporting.format, save)

    async def surface(self, object_id: str) -> bytes:
        return await self._written(object_id, "glb", display.save_surface)

    async def marks(self, object_id: str, marking: schemas.Marking) -> display.RegionGrid:
        def draw() -> display.RegionGrid:
            whole = self._store.get(object_id).object
            return display.region_grid(whole, _selections(whole, marking.parts))

        return await self._work(draw)

    async def _work(self, job: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._files.submit(job))

    async def _consult(self, object_id: str, question: Callable[[Object], Result]) -> Result:
        async with self._answers:
            return await to_thread.run_sync(lambda: question(self._store.get(object_id).object))

    async def _written(self, object_id: str, suffix: str, save: Callable[[Object, Path], None]) -> bytes:
        def write() -> bytes:
            with tempfile.TemporaryDirectory(dir=self._root) as folder:
                path = Path(folder, f"parts.{suffix}")
                save(self._store.get(object_id).object, path)
                return path.read_bytes()

        return await self._work(write)


def _selections(whole: Object, parts: Sequence[schemas.Part]) -> Selections:
    chosen = [whole.select(part.slots, part.name) for part in parts]
    fine = iter(whole.refined([each for each, part in zip(chosen, parts, strict=True) if part.fine]))
    return Selections(
        whole, [next(fine) if part.fine else each for each, part in zip(chosen, parts, strict=True)]
    )
