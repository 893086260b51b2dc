"""The `odqs` command: it parses arguments, calls a job and prints the result."""

from odqs_pipelines.cli.commands import main as main
