"""The `gradwire` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from gradwire import ConfigurationError

from .extras import needing_server_extra

# Longer than clients and proxies keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75


def _serve(**flags: Any) -> None:
    with needing_server_extra():
        import uvicorn

        from .app import create_app
        from .settings import ServiceSettings

    settings = ServiceSettings.load(**flags)
    uvicorn.run(
        create_app(settings),
        host=settings.host,
        port=settings.port,
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gradwire", description="Exact, fast batched gradients.")
    parser.add_argument("--version", action="version", version=f"gradwire {version('gradwire')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve = commands.add_parser(
        "serve",
        help="run the service",
        epilog="Each option is also read from GRADWIRE_<NAME>. The key is GRADWIRE_API_KEY.",
    )
    serve.set_defaults(command=_serve)
    serve.add_argument("--host", help="default: 127.0.0.1; beyond loopback it needs a key")
    serve.add_argument("--port", type=int, help="default: 8000")
    serve.add_argument("--device", choices=["auto", "cpu", "cuda"], help="default: auto")
    serve.add_argument("--threads", type=int, help="threads per call; default: the usable CPUs")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = vars(_parser().parse_args(arguments))
    try:
        flags.pop("command")(**flags)
    except (ConfigurationError, ModuleNotFoundError) as error:
        sys.exit(f"gradwire: {error}")
