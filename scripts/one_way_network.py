"""The inside of a test's one-way network: run in a new network namespace, which has only loopback.

Each argument is a Unix socket that is named after a port. What connects to that port here is
passed to that socket, and so leaves the namespace. Nothing leads back in.
"""

import asyncio
import contextlib
import fcntl
import functools
import socket
import struct
import sys
from pathlib import Path

GET_INTERFACE_FLAGS = 0x8913
SET_INTERFACE_FLAGS = 0x8914
INTERFACE_REQUEST = struct.Struct("16sH22x")
UP = 1


def bring_loopback_up() -> None:
    with socket.socket() as control:
        answer = fcntl.ioctl(control, GET_INTERFACE_FLAGS, INTERFACE_REQUEST.pack(b"lo", 0))
        _, flags = INTERFACE_REQUEST.unpack(answer)
        if flags & UP:
            sys.exit("loopback is up already, so this is not a new network namespace")
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, INTERFACE_REQUEST.pack(b"lo", flags | UP))


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()


async def let_out(door: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    outer_reader, outer_writer = await asyncio.open_unix_connection(door)
    await asyncio.gather(pump(reader, outer_writer), pump(outer_reader, writer))


async def main(doors: list[Path]) -> None:
    bring_loopback_up()
    for door in doors:
        await asyncio.start_server(functools.partial(let_out, door), "127.0.0.1", int(door.name))
    print("open", flush=True)
    await asyncio.Event().wait()


asyncio.run(main([Path(argument) for argument in sys.argv[1:]]))
