"""A user's mistake as one sentence, and as an HTTP response."""

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from plotllm import PlotLLMError
from plotllm.web.limits import TooLargeError, UnknownObjectError

MISTAKES = (PlotLLMError, ValidationError, RequestValidationError)
_STATUS: dict[type, int] = {UnknownObjectError: 404, TooLargeError: 413}


def explain(error: Exception) -> str:
    if isinstance(error, ValidationError | RequestValidationError):
        fault = error.errors()[0]  # without its input, which may be huge or not valid as JSON
        field = ".".join(part for part in fault["loc"] if isinstance(part, str))
        return f"{field.removeprefix('body.')}: {fault['msg']}"
    return str(error)


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)


async def respond(_: object, error: Exception) -> JSONResponse:
    return refusal(_STATUS.get(type(error), 422), explain(error))
