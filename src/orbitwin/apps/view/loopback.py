"""A viser server that answers only this machine, and only its own page.

Any web page may open a WebSocket to 127.0.0.1, and viser takes them all. It has no hook for the
handshake, so one is put into its call of `websockets`.
"""

from http import HTTPStatus
from typing import Any
from unittest import mock

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

_NAMES = "127.0.0.1", "localhost"
# In another page's frame, its buttons could be put under the user's mouse.
_POLICY = "frame-ancestors 'none'"


def start_server(port: int) -> viser.ViserServer:
    serve = websockets.asyncio.server.serve

    def serve_guarded(*arguments: Any, process_request: Any, **keywords: Any) -> Any:
        def answer(connection: ServerConnection, request: Request) -> Response | None:
            response = _refusal(connection, request) or process_request(connection, request)
            if response:
                response.headers["Content-Security-Policy"] = _POLICY
            return response

        return serve(*arguments, process_request=answer, **keywords)

    with mock.patch.object(websockets.asyncio.server, "serve", side_effect=serve_guarded) as hook:
        server = viser.ViserServer("127.0.0.1", port, verbose=False)
    if not hook.called:
        server.stop()
        raise RuntimeError(f"viser {viser.__version__} cannot be closed to other web pages.")
    return server


def _refusal(connection: ServerConnection, request: Request) -> Response | None:
    """The port is not checked against ours, since a tunnel may have changed it."""
    host = ",".join(request.headers.get_all("Host"))
    is_local = host.partition(":")[0] in _NAMES  # not a stranger's name that resolves to here
    if not is_local or request.headers.get_all("Origin") not in ([], [f"http://{host}"]):
        return connection.respond(HTTPStatus.FORBIDDEN, "Only orbitwin's own page may connect.\n")
    if "?" in request.path:  # a query can make viser's page take its orders from another server
        response = connection.respond(HTTPStatus.SEE_OTHER, "")
        response.headers["Location"] = "/"
        return response
    return None
