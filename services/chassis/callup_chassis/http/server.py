"""Configures uvicorn and its listening socket."""

import socket

import uvicorn
from starlette.types import ASGIApp

from callup_chassis.errors import ConfigurationError
from callup_chassis.http.uvicorn_internals import (
    BackpressureWebSocketProtocol,
    EmbeddedServer,
    HeaderLimitProtocol,
)
from callup_chassis.settings import Settings
from callup_contracts import limits


def build_server(app: ASGIApp, settings: Settings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=HeaderLimitProtocol,
        timeout_lame_duck=1,
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        lifespan="off",
        forwarded_allow_ips=[str(network) for network in settings.trusted_proxies],
        # A timeout below a proxy's or a client's would close connections just as they are reused.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=8,
        ws=BackpressureWebSocketProtocol,
        ws_max_size=limits.MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=10,
        ws_ping_timeout=20,
    )
    return EmbeddedServer(config)


def open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        message = f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}."
        raise ConfigurationError(message) from None
