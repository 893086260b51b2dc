"""JSON messages over a socket. Unlike pickle and marshal, JSON is safe to read from anyone."""

import socket
from json import dumps, loads  # By name, since tests may patch the module.
from typing import Any

MAX_MESSAGE_BYTES = 32 * 2**20
_HEADER_BYTES = 4
# In a fresh fork a large buffer is costly, and most messages are short.
_READ_BYTES = 2**14


class ChannelBroken(BaseException):
    """The other end is gone or makes no sense. `except Exception` in a test must not hide it."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = bytearray()

    def send(self, message: Any) -> None:
        body = dumps(message).encode()
        try:
            self.connection.sendall(len(body).to_bytes(_HEADER_BYTES) + body)
        except OSError as error:
            raise ChannelBroken from error

    def receive(self) -> Any:
        size = int.from_bytes(self._read(_HEADER_BYTES))
        if size > MAX_MESSAGE_BYTES:
            raise ChannelBroken(f"sent more than {MAX_MESSAGE_BYTES >> 20} MB at once")
        try:
            return loads(self._read(size).decode())
        except (ValueError, RecursionError) as error:
            raise ChannelBroken("sent a garbled message") from error

    def _read(self, size: int) -> bytearray:
        while len(self._buffer) < size:
            try:
                chunk = self.connection.recv(_READ_BYTES)
            except OSError as error:
                raise ChannelBroken from error
            if not chunk:
                raise ChannelBroken
            self._buffer += chunk
        data = self._buffer[:size]
        del self._buffer[:size]
        return data
