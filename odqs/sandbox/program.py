"""The process that runs model-written code. Nothing in it is trusted once that code starts."""

import gc
import marshal
import random
import re
import sys
import types
import typing
from binascii import a2b_base64

from odqs.sandbox.channel import Channel
from odqs.sandbox.peer import Peer, describe_error

# Python's default, plus the frames that lie under the program here.
_RECURSION_LIMIT = 1020


def host_programs(channel: Channel) -> None:
    """Serve one program after another, for as long as the tester sends them."""
    sys.setrecursionlimit(_RECURSION_LIMIT)
    random.seed(0)
    while True:
        channel.send("ready")
        _host(channel, *channel.receive())
        # These caches are all that a pure program can add to.
        for clear in (re.purge, *getattr(typing, "_cleanups", ())):
            clear()
        del sys.modules["solution"]
        gc.collect()


def _host(channel: Channel, compiled: str, names: list[str]) -> None:
    # Not "__main__", so that a demo under the usual guard does not run.
    module = sys.modules["solution"] = types.ModuleType("solution")
    namespace = vars(module)
    peer = Peer(channel)
    try:
        for code in marshal.loads(a2b_base64(compiled)):
            exec(code, namespace)
    except Exception as error:
        channel.send([": ".join(describe_error(error)), {}])
    else:
        exported = {name: peer.encode(namespace[name]) for name in names if name in namespace}
        channel.send([None, exported])
    while message := channel.receive():
        peer.serve(message)
