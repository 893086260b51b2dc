"""Grade SQLite queries by their rows, in the sandbox."""

from odqs.grading.sql.grader import SqlGrader
from odqs.grading.sql.statements import schema_of

__all__ = ["SqlGrader", "schema_of"]
