"""Leave out the tasks that a run would skip as unsound, where no model is needed to tell."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.errors import OdqsError
from odqs.core.log import log
from odqs.method.environment import Environment
from odqs.tasks import Task

_AT_ONCE = 256


def sound_tasks(environment: Environment, tasks: Iterable[Task]) -> Iterator[Task]:
    """The sound ones, in order. The others are counted in a warning."""
    checker = environment.screener() if "judge" in environment.roles() else environment
    try:
        environment.check()
    except OdqsError as error:  # The trainer may be on another machine.
        log.warning("The references could not be checked, so no task is left out. %s", error)
        checker = None
    if checker is None:
        yield from tasks
        return
    rest, reasons = iter(tasks), Counter[str]()
    while batch := list(islice(rest, _AT_ONCE)):
        defects = run_interruptibly(together(map(checker.defect, batch)))
        reasons.update(filter(None, defects))
        yield from (task for task, defect in zip(batch, defects, strict=True) if not defect)
    if reasons:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        log.warning("%d unsound task(s) are left out (%s).", reasons.total(), counts)
