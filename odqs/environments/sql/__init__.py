"""Requests for a SQLite query, graded by its rows in the sandbox."""

from odqs.environments.sql.databases import Databases
from odqs.environments.sql.environment import SqlEnvironment
from odqs.environments.sql.grader import SqlGrader
from odqs.environments.sql.statements import schema_of

__all__ = ["Databases", "SqlEnvironment", "SqlGrader", "schema_of"]
