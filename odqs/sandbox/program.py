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
from odqs.sandbox.errors import PROGRAM_MODULE
from odqs.sandbox.mirror import Reflection
from odqs.sandbox.peer import Peer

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
        del sys.modules[PROGRAM_MODULE]
        gc.collect()


def _host(channel: Channel, compiled: str, names: list[str]) -> None:
    # Not "__main__", so that a demo under the usual guard does not run.
    module = sys.modules[PROGRAM_MODULE] = types.ModuleType(PROGRAM_MODULE)
    namespace = vars(module)
    peer = Peer(channel)
    peer.errors.namespace = namespace
    try:
        for code in marshal.loads(a2b_base64(compiled)):
            exec(code, namespace)
    except Exception as error:
        channel.send([f"{type(error).__name__}: {error}", {}, None])
    else:
        exported = {name: peer.encode(namespace[name]) for name in names if name in namespace}
        channel.send([None, exported, peer.encode([module, Reflection()])])
    while message := channel.receive():
        peer.serve(message)
