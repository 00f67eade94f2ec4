"""Everything that the page and the API can do. Slow work runs in threads, so the server stays responsive."""

import asyncio
import io
import secrets
import shutil
import tempfile
import threading
import time
import zipfile
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import anyio
import numpy as np
from anyio import to_thread
from anyio.from_thread import check_cancelled
from cachetools import TTLCache
from huggingface_hub import constants as hub

from plotllm import Chat, Model, Object, PlotLLMError, Selection, Selections
from plotllm.errors import OutputError, SettingError
from plotllm.examples import EXAMPLES, write_example
from plotllm.geometry.cloud import Up
from plotllm.inference.model import GeneralModel
from plotllm.progress import note
from plotllm.web import schemas
from plotllm.web.display import surface_bytes
from plotllm.web.object_store import Entry, Opened, Read, Store
from plotllm.web.refusals import ANSWERS_AT_ONCE, FILES_AT_ONCE, MB, STEPS_AT_ONCE, Limits, UnknownObjectError
from plotllm.web.uploads import Stored, save_upload

Result = TypeVar("Result")
Files = Sequence[tuple[str, BinaryIO]]

OFFERS, OFFER_SECONDS = 8, 60  # downloads that wait for their browser


class Download(NamedTuple):
    suffix: str
    content: bytes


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
        is_remote = isinstance(model, GeneralModel) and model.endpoint is not None
        self._steps = anyio.CapacityLimiter(ANSWERS_AT_ONCE if is_remote else STEPS_AT_ONCE)
        # Always the same threads, because the allocator keeps what each thread once needed.
        self._files = ThreadPoolExecutor(FILES_AT_ONCE)
        self._offers: TTLCache[str, Download] = TTLCache(OFFERS, OFFER_SECONDS)
        self._fetching, self._started = threading.Thread(target=self._fetch_model, daemon=True), time.time()
        self._first: Read | None = None  # every page starts with it, so it is kept
        self.examples = {name: write_example(name, self._root / "examples") for name in EXAMPLES}

    def start(self, file: Path | None, up: Up | None) -> None:
        """Read the command's file, so that a bad one stops the server, and leave the rest to a thread."""
        if file:
            entry = Entry(Stored(file), up)
            self._first = self._store.read(entry)
            threading.Thread(target=self._preload, args=[entry], daemon=True).start()
        self._fetching.start()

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

    def downloaded_mb(self) -> int:
        """Return how much of the model has arrived in the hub's cache, or 0 if it is not being fetched."""
        size = 0
        for blob in Path(hub.HF_HUB_CACHE).glob("models--*/blobs/*") if self._fetching.is_alive() else []:
            with suppress(FileNotFoundError):  # it is renamed once whole
                status = blob.stat()
                size += status.st_size if status.st_mtime >= self._started else 0
        return size // MB

    async def upload(self, files: Files, up: Up | None, columns: str | None) -> schemas.ObjectInfo:
        def add() -> str:
            stored = save_upload(files, self._root, self.limits.upload_mb)
            try:
                return self._store.add(Entry(stored, up, columns))
            except PlotLLMError:
                # Now, since the error's traceback may refer to it for a while yet.
                shutil.rmtree(self._root / stored.path.relative_to(self._root).parts[0], ignore_errors=True)
                raise

        return await self.info(await self._work(add))

    async def receive(self, files: Files, beside: str | None) -> str:
        """Only store an upload, so that a page can show it before the model has seen it."""
        earlier = None
        with suppress(UnknownObjectError):
            earlier = self._store.entry(beside or "").file
        stored = await self._work(lambda: save_upload(files, self._root, self.limits.upload_mb, earlier))
        return self._store.add(Entry(stored), encode=False)

    def register(self, path: Path, up: Up | None = None) -> str:
        """Give an id to one of the server's own files. No part of `path` may come from a client."""
        return self._store.add(Entry(Stored(path), up), encode=False)

    def is_completed(self, object_id: str) -> bool:
        return self._store.entry(object_id).file.completed

    def with_columns(self, object_id: str, columns: str) -> str:
        return self._store.add(self._store.entry(object_id)._replace(columns=columns), encode=False)

    async def read(self, object_id: str) -> Read:
        return await self._work(lambda: self._store.read(self._store.entry(object_id)))

    async def opened(self, object_id: str) -> Opened:
        return await self._work(lambda: self._store.get(object_id))

    async def info(self, object_id: str) -> schemas.ObjectInfo:
        opened = await self.opened(object_id)
        return schemas.ObjectInfo(id=object_id, notices=opened.notices, **opened.object.to_dict())

    async def turn(self, object_id: str, up: str) -> None:
        await self._work(lambda: self._store.turn(object_id, up))

    def delete(self, object_id: str) -> None:
        self._store.remove(object_id)

    async def surface(self, object_id: str) -> bytes:
        shape = (await self.read(object_id)).shape
        return await self._work(lambda: surface_bytes(shape))

    async def find(self, object_id: str, finding: schemas.Finding) -> schemas.Found:
        return await self._consult(object_id, lambda whole: _found(whole.find(finding.text)))

    async def parts(self, object_id: str) -> list[schemas.Cited]:
        return [schemas.Cited.of(each) for each in await self._consult(object_id, Object.parts)]

    async def measure(self, object_id: str, part: schemas.Part) -> schemas.Measured:
        def measured(whole: Object) -> schemas.Measured:
            (chosen,) = _selections(whole, [part])
            instances = [schemas.Instance(name=each.name, **each.summary()) for each in chosen.instances]
            indices = np.flatnonzero(chosen.mask).tolist()
            return schemas.Measured(
                name=chosen.name, indices=indices, instances=instances, **chosen.summary()
            )

        return await self._consult(object_id, measured)

    async def ask(
        self, object_id: str, asking: schemas.Asking | schemas.Describing
    ) -> AsyncIterator[schemas.Piece | schemas.Answer]:
        """Yield the text as it is decoded, then the whole answer. It waits for its turn only once."""

        def resumed() -> tuple[Chat, str]:
            whole = self._store.get(object_id).object
            if isinstance(asking, schemas.Describing):
                return whole.chat(), whole.describing(asking.slots)
            selection = _selections(whole, [asking.selection])[0] if asking.selection else None
            return whole.chat(asking.history, selection), asking.question

        def answered() -> schemas.Answer:
            assert chat.last is not None
            return schemas.Answer(parts=list(map(schemas.Cited.of, chat.last.parts)), **chat.last.to_dict())

        async with self._answers:
            chat, question = await to_thread.run_sync(resumed)
            async for piece in self._pieces(chat, question, asking):
                yield schemas.Piece(piece=piece)
            answer = await self._step(answered)
        yield answer

    async def stream(self, chat: Chat, asking: schemas.Asking) -> AsyncIterator[str]:
        async with self._answers:
            async for piece in self._pieces(chat, asking.question, asking):
                yield piece

    async def think(self, question: Callable[[], Result]) -> Result:
        """Run anything that may need the model."""
        async with self._answers:
            return await to_thread.run_sync(question)

    async def export(self, object_id: str, exporting: schemas.Exporting) -> Download:
        def chosen() -> Selections:
            whole = self._store.get(object_id).object
            if exporting.parts is None:
                return whole.edit().parts() or whole.parts()
            return _selections(whole, exporting.parts)

        if exporting.parts is None:
            return await self.written(await self.think(chosen), exporting, "parts")
        # Given parts need not wait behind answers.
        return await self._work(lambda: self._write(chosen(), exporting, "parts"))

    async def written(self, parts: Selections, options: schemas.ExportOptions, stem: str) -> Download:
        return await self._work(lambda: self._write(parts, options, stem))

    def offer(self, download: Download) -> str:
        """Keep a file for a browser to `collect`, which spares the WebSocket."""
        self._offers[ticket := secrets.token_hex(16)] = download
        return ticket

    def collect(self, ticket: str) -> Download:
        if (download := self._offers.pop(ticket, None)) is None:
            raise UnknownObjectError("that download has expired; ask for it again")
        return download

    def _write(self, parts: Selections, options: schemas.ExportOptions, stem: str) -> Download:
        """Return the one file that the parts are saved as, or a zip where there may be several."""
        with tempfile.TemporaryDirectory(dir=self._root) as folder:
            files = (parts.instances if options.instances else parts).save(
                Path(folder, f"{stem}.{options.format}"),
                **options.model_dump(include={"rest", "upright", "cap", "separate"}),
            )
            if not files:
                raise OutputError("there is nothing to save: no part was found")
            if options.format != "obj" and not options.separate:
                return Download(options.format, files[0].read_bytes())
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for file in files:
                    archive.write(file, file.relative_to(folder))
            return Download("zip", content.getvalue())

    async def _pieces(self, chat: Chat, question: str, decoding: schemas.Decoding) -> AsyncIterator[str]:
        pieces = await self._step(lambda: chat.stream(question, **decoding.options()))
        while piece := await self._step(lambda: next(pieces, "")):
            yield piece

    async def _step(self, step: Callable[[], Result]) -> Result:
        """Run a short stretch of an answer, such as one token."""
        return await to_thread.run_sync(step, limiter=self._steps)

    def _fetch_model(self) -> None:
        try:
            self.model.download()
            self.model.warm_up()
        except PlotLLMError as error:  # whatever needs it tries again, and says so to its client
            note(str(error))

    def _preload(self, entry: Entry) -> None:
        with suppress(PlotLLMError):  # each page says why
            self._store.add(entry)

    async def _work(self, job: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._files.submit(job))

    async def _consult(self, object_id: str, question: Callable[[Object], Result]) -> Result:
        return await self.think(lambda: question(self._store.get(object_id).object))


def _found(found: Selection) -> schemas.Found:
    return schemas.Found(**found.summary() | schemas.Cited.of(found).model_dump(), unsure=found.unsure)


def _selections(whole: Object, parts: Sequence[schemas.Part]) -> Selections:
    chosen = [_placed(whole, part) for part in parts]
    rows = [row for row, part in enumerate(parts) if part.fine and part.slots is not None]
    for row, finer in zip(rows, whole.refined([chosen[row] for row in rows]), strict=True):
        chosen[row] = finer
    return Selections(
        whole, [each.similar() if part.similar else each for each, part in zip(chosen, parts, strict=True)]
    )


def _placed(whole: Object, part: schemas.Part) -> Selection:
    if part.at is not None:
        return whole.piece_at(part.at, part.name or "piece")
    if part.indices is None:
        return whole.select(part.slots or [], part.name)
    mask = np.zeros(len(whole.labels), bool)
    if max(part.indices, default=0) >= len(mask):
        raise SettingError(f"there is no index {max(part.indices)}: this object's are 0 to {len(mask) - 1}")
    mask[part.indices] = True
    return whole.mark(mask, part.name or "selection")
