"""The jobs, as functions. Each is also a command of `odqs`."""

from odqs.storage.run import Status
from odqs_pipelines.auditing import audit
from odqs_pipelines.exporting import export, report
from odqs_pipelines.generating import generate
from odqs_pipelines.grading import grade
from odqs_pipelines.merging import merge
from odqs_pipelines.planning import Plan, plan
from odqs_pipelines.publishing import Publication, publish
from odqs_pipelines.standing import status
from odqs_pipelines.summary import Summary

__all__ = [
    "Plan",
    "Publication",
    "Status",
    "Summary",
    "audit",
    "export",
    "generate",
    "grade",
    "merge",
    "plan",
    "publish",
    "report",
    "status",
]
