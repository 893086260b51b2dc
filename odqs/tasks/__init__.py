"""Read tasks from files and from the Hub.

`source` and `formats` give rows. `columns` finds the cells that a kind reads, `reader` makes a task
of them, and `load` collects the tasks of a run.
"""

from odqs.core.task import Fact, Task, split_of
from odqs.tasks.cells import (
    Cells,
    NotATask,
    Row,
    RowError,
    SignOfMisreading,
    array_items,
    facts_in,
    is_empty,
    list_in,
    plain,
    text_in,
    texts_in,
    truth_of,
    unpacked,
)
from odqs.tasks.chats import Conversation, conversation_in, holds_messages, messages_in, tools_in
from odqs.tasks.columns import (
    NOTES,
    Column,
    ColumnMapper,
    Layout,
    fold,
    in_parts,
    layout_of,
    sharded,
)
from odqs.tasks.formats import MAX_ROW_CHARS
from odqs.tasks.load import SkippedRows, TaskList, load_tasks
from odqs.tasks.reader import Identity, TaskReader
from odqs.tasks.source import is_hub_id, read_rows
