"""The answer to a request that is not let in."""

from starlette.responses import JSONResponse, Response
from starlette.types import Scope


def refusal(scope: Scope, status: int, text: str) -> Response:
    """In the shape that the caller reads errors in: OpenAI's, or the page's."""
    headers = {"WWW-Authenticate": 'Basic realm="vlmchat", charset="UTF-8"'} if status == 401 else None
    if scope["path"].startswith("/v1/"):
        error = {"message": text, "type": "invalid_request_error", "param": None, "code": None}
        return JSONResponse({"error": error}, status, headers)
    return JSONResponse({"error": text}, status, headers)
