"""Runs the app under uvicorn."""

import ssl
from contextlib import suppress

import uvicorn

from gradwire import ConfigurationError

from .app import create_app
from .logs import log_as_json
from .settings import ServiceSettings
from .transport import DirectBodyProtocol

# Longer than clients and proxies keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75


def serve(settings: ServiceSettings) -> None:
    log_as_json(settings.log_level)
    password, authority = settings.ssl_keyfile_password, settings.ssl_ca_certs
    config = uvicorn.Config(
        create_app(settings, is_stopping=lambda: server.should_exit),
        host=settings.host,
        port=settings.port,
        http=DirectBodyProtocol,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=settings.drain_delay,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_keyfile_password=password.get_secret_value() if password else None,
        ssl_ca_certs=authority,
        ssl_cert_reqs=ssl.CERT_REQUIRED if authority else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError as error:
        raise ConfigurationError(f"the TLS files cannot be used: {error}") from None
    server: uvicorn.Server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):
        server.run()
