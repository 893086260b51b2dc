"""Columns that a source has and that are not read, and those that a recipe names in vain."""

from collections.abc import Collection, Mapping

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.tasks.cells import is_empty
from odqs.tasks.columns import fold, match_columns, overlooked, question_like
from odqs.tasks.paths import PLUS, cells_at, parts_of
from odqs.tasks.row import Row
from odqs.tasks.task import Column


class UnreadColumns:
    """Watches a source's rows, and warns once of each column that looks as if it should be read."""

    def __init__(
        self, columns: tuple[Column, ...], renamed: Mapping[str, str], kept: Collection[str]
    ) -> None:
        self._columns, self._renames = columns, tuple(renamed.items())
        self._kept = {*map(fold, kept)}
        self._unseen = {
            (name, index): path
            for name, header in renamed.items()
            for index, path in enumerate(header.split(PLUS))
            if path
        }
        self._warned: set[str] = set()

    def look_at(self, row: Row) -> None:
        asked = (tuple(row.values), self._columns, self._renames)
        matched = match_columns(*asked)
        for name, index in [key for key in self._unseen if key[0] in matched]:
            paths = parts_of(matched[name], row.values)
            if len(paths) <= index or cells_at(row.values, paths[index]):
                del self._unseen[name, index]
        lookalikes = {h: n for h, n in overlooked(*asked).items() if fold(h) not in self._kept}
        for name in dict.fromkeys(lookalikes.values()):
            headers = [header for header in lookalikes if lookalikes[header] == name]
            is_several = headers[1:] and any(c.several for c in self._columns if c.name == name)
            value = f"[{', '.join(headers)}]" if is_several else f'"{headers[0]}"'
            advice = f"If it holds the {name}, set tasks.columns.{name} to {value}."
            self._warn(row, headers[0], topic=name, advice=f'{advice} If not, set that to "".')
        for header in question_like(*asked):
            is_known = (
                header in lookalikes or fold(header) in self._kept or self._is_unwanted(header)
            )
            if not (is_known or is_empty(row.values[header])):
                parts = ", ".join([header, *matched["question"].split(PLUS)])
                advice = f"If it is part of the question, set tasks.columns.question to [{parts}]."
                self._warn(row, header, topic=header, advice=advice)

    def check(self, source: str) -> None:
        """An optional column may be absent from some rows, but from all it is a misspelling."""
        for (name, _), path in sorted(self._unseen.items()):
            raise InputError(
                f'{source}: no row that was read has a "{path}" column. '
                f"Correct or remove tasks.columns.{name}."
            )

    def _is_unwanted(self, header: str) -> bool:
        """Whether it is a column of the kind's own that `tasks.columns` leaves unread."""
        names = ((c.name, *c.aliases) for c in self._columns if (c.name, "") in self._renames)
        return any(header.lower() in known for known in names)

    def _warn(self, row: Row, header: str, topic: str, advice: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning('%s: the column "%s" is not read. %s', row.place, header, advice)
