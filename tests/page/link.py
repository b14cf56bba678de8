"""A server in this process, behind a link that can be slow or stand still."""

import asyncio
import socket
import threading
import time

import uvicorn

from bshmm_jax.labelling.page.server import application

PATIENCE = 120  # seconds, which only a failure uses up


def until(condition, pause=lambda: time.sleep(0.02)):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        pause()
    return result


class Link:
    """A request takes `delay` seconds more, there and back. Its path is in `held` while it is."""

    def __init__(self, delay):
        self.delay, self.holding, self.held = delay, False, []

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(
            self._pass_on,
            interface="asgi3",
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]])
        self._thread.start()
        return self

    def __exit__(self, *error):
        self.holding, self._server.should_exit = False, True
        self._thread.join()

    def serve(self, controller):
        self._app = application(controller, "token")
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/token/"

    async def _pass_on(self, scope, receive, send):
        async def send_late(message):
            if message["type"] == "http.response.start":
                await asyncio.sleep(self.delay / 2)
            await send(message)

        await asyncio.sleep(self.delay / 2)
        self.held.append(scope["path"])
        while self.holding:
            await asyncio.sleep(0.01)
        self.held.remove(scope["path"])
        await self._app(scope, receive, send_late)
