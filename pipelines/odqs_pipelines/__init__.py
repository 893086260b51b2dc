"""The jobs, as functions. Each is also a command of `odqs`."""

from odqs.storage.run import Status
from odqs_pipelines.jobs.audit import audit
from odqs_pipelines.jobs.evaluate import evaluate
from odqs_pipelines.jobs.evaluate.result import Evaluation
from odqs_pipelines.jobs.experiment import experiment
from odqs_pipelines.jobs.export import export, report
from odqs_pipelines.jobs.grade import grade
from odqs_pipelines.jobs.label import label
from odqs_pipelines.jobs.merge import merge
from odqs_pipelines.jobs.online_rl import OnlineRL, prompts
from odqs_pipelines.jobs.pilot import Pilot, pilot
from odqs_pipelines.jobs.plan import Plan, plan
from odqs_pipelines.jobs.prepare import Preparation, prepare
from odqs_pipelines.jobs.publish import Publication, publish
from odqs_pipelines.jobs.review import review
from odqs_pipelines.jobs.run import generate
from odqs_pipelines.jobs.status import status
from odqs_pipelines.jobs.train import train
from odqs_pipelines.jobs.train.record import Training
from odqs_pipelines.results.summary import Summary

__all__ = [
    "Evaluation",
    "OnlineRL",
    "Pilot",
    "Plan",
    "Preparation",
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
    "pilot",
    "plan",
    "prepare",
    "prompts",
    "publish",
    "report",
    "review",
    "status",
    "train",
]
