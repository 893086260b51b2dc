"""The script that starts a watchdog. It is run by path, in a fresh interpreter."""

import json
import os
import site
import socket
import sys
import types
import warnings


def main() -> None:
    caller, descriptor, values = json.loads(sys.argv.pop())
    # Stand-ins skip the packages' __init__ files, whose imports would slow every fork.
    folder = os.path.dirname(os.path.abspath(__file__))
    for name in ("odqs", "odqs.sandbox"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [folder]

    from odqs.sandbox.job import Settings
    from odqs.sandbox.watchdog import run_watchdog

    settings = Settings(*values)
    # Added by hand, since .pth files would add the user's own projects.
    sys.path += settings.packages
    site.setquit()
    warnings.simplefilter("ignore")
    run_watchdog(settings, caller, socket.socket(fileno=descriptor))


if __name__ == "__main__":
    main()
