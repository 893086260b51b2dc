"""Run a program against tests, where it can neither do harm nor fake the verdict.

    pool → runner → watchdog → supervisor ─┬─ tester     runs the tests, and lasts
    (the caller's process)                 └─ program    runs the model's code, and is replaced

A job goes from the runner straight to the tester. The supervisor never sees one, so a fork of
it holds no test, no earlier program and nothing of the caller's.
"""

from odqs.sandbox.job import Job
from odqs.sandbox.pool import Sandbox
from odqs.sandbox.runner import SandboxFault

__all__ = ["Job", "Sandbox", "SandboxFault"]
