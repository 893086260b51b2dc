"""Grade SQLite queries by their rows, in the sandbox."""

from odqs.environments.blockers.sql.grader import SqlGrader
from odqs.environments.blockers.sql.statements import schema_of

__all__ = ["SqlGrader", "schema_of"]
