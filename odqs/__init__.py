"""The ODQS method as a plain library. The jobs that run it are in `odqs_pipelines`."""

from odqs.errors import InputError, OdqsError
from odqs.scoring.pass_at_k import pass_at_k

__all__ = ["InputError", "OdqsError", "pass_at_k"]
