"""The process that holds an embedded Ray, and ends it when standard input closes.

That happens however the driver ends. Ray's agents would otherwise stay for a minute, trying to
report the loss.
"""

import logging
import os
import select
import socket
import sys
from contextlib import suppress

import psutil
import ray

EMBEDDED = "odqs_embedded"


def main() -> None:
    # Even with the dashboard off, Ray starts its process, which queries cloud metadata servers.
    # Given a port that is taken, Ray logs an error and goes on without that process.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ray.init(
            address="local",
            include_dashboard=False,
            dashboard_host="127.0.0.1",
            dashboard_port=taken.getsockname()[1],
            resources={EMBEDDED: 1},
            logging_level=logging.CRITICAL,
            log_to_driver=False,
        )
    known = set(psutil.Process().children(recursive=True))
    try:
        print(ray.get_runtime_context().gcs_address, flush=True)
        # Orphans cannot be traced afterwards, so they are listed beforehand.
        while not select.select([sys.stdin], [], [], 1)[0]:
            known = {*filter(psutil.Process.is_running, known), *psutil.Process().children(True)}
    finally:
        known.update(psutil.Process().children(recursive=True))
        # Nothing in Ray is needed again, and `ray.shutdown` would wait a second for its agents.
        for process in known:
            with suppress(psutil.Error):
                process.kill()  # psutil refuses if the id has passed to another process
    os._exit(0)  # Ray's exit handler would wait for the processes that are gone.


if __name__ == "__main__":
    main()
