"""Reading tasks from files and from the Hub."""

from odqs.tasks.columns import pick_columns
from odqs.tasks.hub import is_hub_id
from odqs.tasks.layouts import Layout
from odqs.tasks.load import TaskList, load_tasks
from odqs.tasks.row import Row
from odqs.tasks.source import read_rows
from odqs.tasks.task import NOTES, Column, RowError, Task, text_in

__all__ = [
    "NOTES",
    "Column",
    "Layout",
    "Row",
    "RowError",
    "Task",
    "TaskList",
    "is_hub_id",
    "load_tasks",
    "pick_columns",
    "read_rows",
    "text_in",
]
