"""The jobs, as functions. Each is also a command of `odqs`."""

from odqs.storage.run import Status
from odqs_pipelines.auditing import audit
from odqs_pipelines.evaluating import evaluate
from odqs_pipelines.evaluating.result import Evaluation
from odqs_pipelines.experimenting import experiment
from odqs_pipelines.exporting import export, report
from odqs_pipelines.generating import generate
from odqs_pipelines.grading import grade
from odqs_pipelines.labelling import label
from odqs_pipelines.merging import merge
from odqs_pipelines.online import OnlineRL
from odqs_pipelines.planning import Plan, plan
from odqs_pipelines.prompting import prompts
from odqs_pipelines.publishing import Publication, publish
from odqs_pipelines.standing import status
from odqs_pipelines.summary import Summary
from odqs_pipelines.training import train
from odqs_pipelines.training.record import Training

__all__ = [
    "Evaluation",
    "OnlineRL",
    "Plan",
    "Publication",
    "Status",
    "Summary",
    "Training",
    "audit",
    "evaluate",
    "experiment",
    "export",
    "generate",
    "grade",
    "label",
    "merge",
    "plan",
    "prompts",
    "publish",
    "report",
    "status",
    "train",
]
