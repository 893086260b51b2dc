"""Import paths that a release's manual named, and that lead to where their modules are now."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "odqs.episode": "odqs.method.episode",
    "odqs.grading": "odqs.environments",
    "odqs.grading.math": "odqs.environments.math",
    "odqs.records": "odqs.core.records",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
