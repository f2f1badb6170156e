"""The clients that talk to a service."""

from .clients import DEFAULT_URL, AsyncClient, Client

__all__ = ["DEFAULT_URL", "AsyncClient", "Client"]
