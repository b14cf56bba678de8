"""The page's server, which answers only the person who started it."""

import mimetypes
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bshmm_jax.labelling.page import assets
from bshmm_jax.labelling.page.controller import Controller, refusal
from bshmm_jax.labelling.page.media import media_type

MAX_REQUEST_BYTES = 4096
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def _private(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        host = headers.get("host", "")
        allowed = (
            # Any port will do, because an SSH tunnel may start from another.
            host.partition(":")[0] in ("127.0.0.1", "localhost")
            and headers.get("origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest(scope["path"][1:].partition("/")[0].encode(), token.encode())
        )
        refuse = PlainTextResponse("Open the whole address that the command printed.", 403)
        await (app if allowed else refuse)(scope, receive, send_with_headers)

    return guarded


def application(controller: Controller, token: str) -> Starlette:
    """Serves the page under `/token/`, and nothing anywhere else."""

    async def api(request: Request) -> Response:
        fields = await request.json()
        return JSONResponse(
            await run_in_threadpool(controller.handle, request.path_params["name"], fields)
        )

    def media(request: Request) -> Response:
        if controller.axis.media is None:
            raise ValueError("the rows name no pictures or sounds")
        path = controller.axis.media.file(request.path_params["site"])
        return FileResponse(path, media_type=media_type(path))

    def download(request: Request) -> Response:
        name, folder = request.path_params["name"], Path(tempfile.mkdtemp())
        try:
            controller.write(name, folder / name)
        except BaseException:
            shutil.rmtree(folder)
            raise
        clean_up = BackgroundTask(shutil.rmtree, folder)
        return FileResponse(folder / name, filename=name, background=clean_up)

    def bokeh(request: Request) -> Response:
        return Response(assets.bokeh_module(), media_type="text/javascript")

    def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse(refusal(error), 400)

    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text
    routes = [
        Route("/api/{name}", api, methods=["POST"]),
        Route("/media/{site:int}", media),
        Route("/download/{name}", download),
        Route("/bokeh.js", bokeh),
        Mount("/", StaticFiles(directory=assets.STATIC, html=True)),
    ]
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(_private, token)],
        exception_handlers={ValueError: refuse, OSError: refuse},
        max_body_size=MAX_REQUEST_BYTES,
    )


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Waits for the answers that are being saved, but not for a long sound to be heard out."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def serve(prepare: Callable[[], Controller], port: int, browser: bool) -> None:
    """Serves until Ctrl-C. The port is taken first, so that a busy one is refused at once."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        token = secrets.token_urlsafe(24)
        app = application(prepare(), token)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        print(f"Label at {address}\nEach answer is saved at once. Ctrl-C stops.", flush=True)
        if browser:  # a text browser returns only when it is closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        # A request lets go of the GIL many times, and a refit that is tracing would keep it for
        # the default 5 ms each time.
        sys.setswitchinterval(0.0002)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")
        _Server(config).run([listener])
