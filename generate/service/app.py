"""The HTTP API: its routes, and the token and size limit in front of them."""

import base64
import binascii
import json
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from ...schemas import Frozen, VerifySettings, package_version
from ...verify.scoring import assess
from ...verify.wire import TOKEN_VARIABLE, Assessment, Rules, VerifyRequest
from .kernelgym import kernelgym_routes
from .reading import Rollout
from .verdicts import QueueFull, Unavailable, VerdictQueue

MOST_BODY_BYTES = 4 << 20
RETRY_AFTER_S = 2
_OPEN = ("/health", "/docs", "/openapi.json")
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": f"The body is larger than {MOST_BODY_BYTES >> 20} MiB."},
    429: {"description": "The queue is full. Ask again after `Retry-After` seconds."},
    503: {"description": "The server is stopping, or has no judge. Ask again after `Retry-After` seconds."},
}


class ServiceHealth(Frozen):
    healthy: bool
    judges: int
    pending: int
    """Candidates that wait or are being judged."""
    rules: Rules
    version: str


def make_app(queue: VerdictQueue, settings: VerifySettings, token: str) -> FastAPI:
    summary = "Says whether a kernel is right, its own, and how fast."
    app = FastAPI(title="kernelgrove", summary=summary, version=package_version(), redoc_url=None)
    rules = Rules(device=settings.device, mode=settings.mode, precision=settings.precision)
    ours = APIRouter(tags=["kernelgrove"])

    @ours.post("/v1/verify", responses={409: {"description": "The server judges by other rules."}})
    async def verify(request: VerifyRequest) -> Assessment:
        """Judges one kernel, and answers when that is done or the deadline has passed."""
        for rule, stated in request.rules:
            if stated not in (None, here := getattr(rules, rule)):
                raise HTTPException(409, f"the request needs --{rule} {stated}, but this server has --{rule} {here}")
        rollout = Rollout(request.problem, request.kernel, request.name, request.author)
        return assess(await queue.verdict(rollout, request.deadline_s))

    @ours.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(queue.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", tags=["kernelgrove"], responses={503: {"model": ServiceHealth}})
    async def health(response: Response) -> ServiceHealth:
        """Status 503 while no judge is up."""
        up = queue.judges > 0
        response.status_code = 200 if up else 503
        version = app.version
        return ServiceHealth(healthy=up, judges=queue.judges, pending=queue.pending, rules=rules, version=version)

    for router in (ours, kernelgym_routes(queue)):
        # This only documents the token. The middleware checks it, before any body is read.
        app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))], responses=_REFUSALS)
    app.add_exception_handler(QueueFull, _come_back)
    app.add_exception_handler(Unavailable, _come_back)
    app.exception_handler(RequestValidationError)(_name_the_fault)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_BODY_BYTES)

    @app.middleware("http")
    async def require_token(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.scope["path"] in _OPEN or secrets.compare_digest(_given_token(request), token.encode()):
            return await proceed(request)
        detail = f"send the server's token (${TOKEN_VARIABLE}) in the header 'Authorization: Bearer TOKEN'"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

    return app


def _given_token(request: Request) -> bytes:
    """Or the password of http://user:TOKEN@host, for clients that take nothing but an address."""
    scheme, _, credentials = request.headers.get("Authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except binascii.Error:
        return b""


async def _come_back(_: Request, error: Exception) -> Response:
    status = 429 if isinstance(error, QueueFull) else 503
    return JSONResponse({"detail": str(error)}, status, {"Retry-After": str(RETRY_AFTER_S)})


async def _name_the_fault(_: Request, error: RequestValidationError) -> Response:
    """FastAPI would send the whole input back, and fail on what JSON or UTF-8 cannot hold."""
    faults = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in error.errors()[:10]]
    return Response(json.dumps({"detail": faults}), 422, media_type="application/json")
