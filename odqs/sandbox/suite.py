"""Run a module of tests under pytest, which runs unittest's classes too.

The module is never a file, where a program could read it. Nor does pytest read settings, plugins
or conftest.py from anywhere, since a program can write to the working folder.
"""

import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from odqs.sandbox import scratch
from odqs.sandbox.peer import Remote

_UNUSED_PLUGINS = """
    cacheprovider doctest faulthandler junitxml pastebin setuponly setupplan
    stepwise threadexception unraisableexception
"""
_ARGUMENTS = [
    *("-c", os.devnull, "--noconftest", "--disable-plugin-autoload"),
    *("--assert=plain", "--capture=no", "--tb=no", "--exitfirst", "-qq"),
    *(f"-pno:{plugin}" for plugin in _UNUSED_PLUGINS.split()),
]


def run_suite(code: types.CodeType, module: types.ModuleType) -> None:
    """Run `code` as `module`, and then its tests. Raise what the first one to fail raised."""
    import pytest

    main, sys.modules["__main__"] = sys.modules["__main__"], module
    plugin = _Plugin(module)
    try:
        _load(code, module)
        vars(module).setdefault("tmp_path", pytest.fixture(name="tmp_path")(_tmp_path))
        status = pytest.main(list(_ARGUMENTS), [plugin])
    finally:
        if mock := sys.modules.get("unittest.mock"):
            mock.patch.stopall()
        sys.modules["__main__"] = main
    if plugin.failure:
        raise plugin.failure
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(f"pytest ended with {status!r}")


def _load(code: types.CodeType, module: types.ModuleType) -> None:
    """A module may start a runner of its own, whose failures would only be printed."""
    import unittest

    import pytest

    run = unittest.TextTestRunner.run

    def run_or_raise(runner: Any, tests: Any) -> Any:
        if not (result := run(runner, tests)).wasSuccessful():
            failed = [*result.failures, *result.errors]
            raise AssertionError(failed[0][0] if failed else "an unexpected success")
        return result

    idle: Any = types.SimpleNamespace(result=unittest.TestResult())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unittest.TextTestRunner, "run", run_or_raise)
        patch.setattr(unittest, "main", lambda *args, **kwargs: idle)
        patch.setattr(pytest, "main", lambda *args, **kwargs: 0)
        try:
            exec(code, vars(module))
        except SystemExit as end:
            if end.code and end.code is not idle:
                raise


def _tmp_path() -> Iterator[Any]:
    """No folder can be made in the sandbox, so each test has the scratch folder."""
    from pathlib import Path

    yield (folder := Path(os.environ["TMPDIR"]))
    scratch.empty(str(folder))


class _Plugin:
    """Gives pytest the module, and keeps the first failure."""

    def __init__(self, module: types.ModuleType) -> None:
        self.failure: BaseException | None = None
        self._module = module
        self._raised: BaseException | None = None

    def pytest_collection(self, session: Any) -> bool:
        import pytest

        node = pytest.Module.from_parent(session, path=session.path / "tests.py")
        node.obj = self._module
        node.own_markers += [m.mark for m in _listed(vars(self._module).get("pytestmark", []))]
        session.items = list(session.genitems(node))
        return True

    def pytest_pycollect_makeitem(self, obj: Any) -> list[Any] | None:
        """The program's functions are not tests, whatever their names."""
        return [] if type(obj) is Remote else None

    def pytest_runtest_makereport(self, call: Any) -> None:
        self._raised = call.excinfo and call.excinfo.value

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and not self.failure:
            self.failure = self._raised or RuntimeError(report.longreprtext)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and not self.failure:
            self.failure = RuntimeError(report.longreprtext.strip().rpartition("\n")[2])


def _listed(marks: Any) -> list[Any]:
    return marks if isinstance(marks, list) else [marks]
