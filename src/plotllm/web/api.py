"""The HTTP API."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated, Any, BinaryIO, TypeVar

import anyio
from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from plotllm import Library, PlotLLMError
from plotllm.web import schemas
from plotllm.web.library_api import search_routes
from plotllm.web.refusals import MAX_FILES, MB, refusal
from plotllm.web.service import Download, Service

Result = TypeVar("Result")

MEDIA_TYPES = {
    "glb": "model/gltf-binary",
    "stl": "model/stl",
    "zip": "application/zip",
    "ply": "application/octet-stream",
    "json": "application/json",
    "png": "image/png",
}


def api_routes(service: Service, library: Library | None) -> APIRouter:
    # The guard checks the token; this only lets the OpenAPI page ask for it.
    token = HTTPBearer(auto_error=False, description="Needed if the server was started with --token.")
    api = APIRouter(
        prefix="/api", dependencies=[Depends(token)], responses={"4XX": {"model": schemas.Problem}}
    )

    @api.get("/status", tags=["server"])
    async def status() -> schemas.Status:
        """The model, the limits and the load."""
        return service.status()

    _add_objects(api, service)
    _add_questions(api, service)
    _add_files(api, service)
    if library is not None:
        api.include_router(search_routes(library))

    # Otherwise the page's HTML error would answer.
    @api.api_route("/{_:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
    async def unknown() -> Response:
        return refusal(404, "the API has no such path and method; /docs lists them")

    return api


def _add_objects(api: APIRouter, service: Service) -> None:
    uploading: dict[str, Any] = {
        "status_code": 201,
        "max_body_size": service.limits.upload_mb * MB,
        "form_limits": {"max_files": MAX_FILES},
    }

    @api.post("/objects", tags=["objects"], **uploading)
    async def upload(
        files: list[UploadFile],
        up: Annotated[schemas.Up | None, Form()] = None,
        columns: Annotated[str | None, Form(description="Those of a text cloud, such as 2,3,4.")] = None,
    ) -> schemas.ObjectInfo:
        """Encode one 3D file, sent with its side files. `up` overrides the file's and the model's."""
        return await service.upload(_named(files), up, columns)

    @api.post("/uploads", include_in_schema=False, **uploading)
    async def receive(files: list[UploadFile], beside: Annotated[str | None, Form()] = None) -> str:
        return await service.receive(_named(files), beside)

    @api.get("/objects/{id}", tags=["objects"])
    async def regions(id: str) -> schemas.ObjectInfo:
        """The object's regions, which `<part_0>`, `<part_1>` and so on stand for."""
        return await service.info(id)

    @api.patch("/objects/{id}", tags=["objects"])
    async def turn(id: str, turning: schemas.Turning) -> schemas.ObjectInfo:
        """Correct the up axis. The object is encoded again, so its slots change."""
        await service.turn(id, turning.up)
        return await service.info(id)

    @api.delete("/objects/{id}", tags=["objects"], status_code=204)
    async def delete(id: str) -> None:
        """Forget the object and remove its files."""
        service.delete(id)


def _add_questions(api: APIRouter, service: Service) -> None:
    @api.post("/objects/{id}/find", tags=["questions"])
    async def find(id: str, finding: schemas.Finding, request: Request) -> schemas.Found:
        """Select the part that a phrase describes."""
        return await _while_connected(request, service.find(id, finding))

    @api.post("/objects/{id}/parts", tags=["questions"])
    async def parts(id: str, request: Request) -> list[schemas.Cited]:
        """Name all the parts."""
        return await _while_connected(request, service.parts(id))

    @api.post("/objects/{id}/measure", tags=["questions"])
    async def measure(id: str, part: schemas.Part, request: Request) -> schemas.Measured:
        """Measure a part and each of its instances, and list its faces or points."""
        return await _while_connected(request, service.measure(id, part))

    @api.post("/objects/{id}/similar", tags=["questions"])
    async def similar(id: str, part: schemas.Part, request: Request) -> schemas.Measured:
        """Extend a part to the pieces that are like it, as from one wheel to all four."""
        return await measure(id, part.model_copy(update={"similar": True}), request)

    @api.post("/objects/{id}/describe", tags=["questions"], response_model=schemas.Answer)
    async def describe(id: str, describing: schemas.Describing, request: Request) -> object:
        """Describe some slots, or the whole object."""
        return await _answered(request, service.ask(id, describing), describing.stream)

    @api.post("/objects/{id}/ask", tags=["questions"], response_model=schemas.Answer)
    async def ask(id: str, asking: schemas.Asking, request: Request) -> object:
        """Send a question as written. The server keeps no conversation: send the earlier turns along."""
        return await _answered(request, service.ask(id, asking), asking.stream)


def _add_files(api: APIRouter, service: Service) -> None:
    @api.post("/objects/{id}/export", tags=["objects"], response_class=Response)
    async def export(id: str, exporting: schemas.Exporting, request: Request) -> Response:
        """The object with its parts marked. An OBJ comes in a zip, with its side files."""
        download = await _while_connected(request, service.export(id, exporting))
        return _attached(download, f'attachment; filename="parts.{download.suffix}"')

    @api.get("/objects/{id}/surface", include_in_schema=False)
    async def surface(id: str) -> Response:
        return Response(await service.surface(id), media_type="application/octet-stream")

    @api.get("/downloads/{ticket}", include_in_schema=False)
    async def collect(ticket: str) -> Response:
        return _attached(service.collect(ticket), "attachment")


def _named(files: list[UploadFile]) -> list[tuple[str, BinaryIO]]:
    return [(file.filename or "", file.file) for file in files]


def _attached(download: Download, disposition: str) -> Response:
    headers = {"Content-Disposition": disposition}
    return Response(download.content, headers=headers, media_type=MEDIA_TYPES[download.suffix])


async def _while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """Cancel `work` if the client leaves. Starlette does that only for a response that is streaming."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            return await work
        finally:
            watcher.cancel()
    raise PlotLLMError("the connection was closed")


async def _answered(request: Request, events: AsyncIterator[BaseModel], stream: bool) -> object:
    if not stream:
        return await _while_connected(request, _last(events))
    # Awaited first, so that a bad question still gets an error status.
    first = await _while_connected(request, anext(events))
    return StreamingResponse(_lines(first, events), media_type="application/jsonl")


async def _last(events: AsyncIterator[Result]) -> Result:
    return [event async for event in events][-1]


async def _lines(first: BaseModel, rest: AsyncIterator[BaseModel]) -> AsyncIterator[str]:
    yield first.model_dump_json() + "\n"
    try:
        async for event in rest:
            yield event.model_dump_json() + "\n"
    except PlotLLMError as error:
        yield schemas.Problem(detail=str(error)).model_dump_json() + "\n"
