"""Whether a run may go on under a changed recipe.

Recipes are compared key by key after validation, so a key that a later version adds takes its
default on both sides and blocks nothing.
"""

from fnmatch import fnmatchcase
from typing import Any, TypeVar

from odqs.recipe.keys import Models
from odqs.recipe.parsing import dotted

Settings = TypeVar("Settings", bound=Models)

# Which tasks are played, where and how fast, and what is derived afterwards. The source may move,
# since each task's own text is compared.
_FREE = [
    *(f"tasks.{key}" for key in ("source", "limit", "shuffle", "plays", "columns*", "license")),
    "tasks.max_bad_share",
    *("pairs.*", "splits.*", "stop.*", "cluster.*", "publish.*", "train.*", "prepare.*"),
    "score.server_logprobs",  # each episode records the method that scored it
]
_FREE_IN_A_ROLE = [
    *("replicas", "concurrency", "resources*", "timeout_seconds", "cache"),
    "adapter",  # it may move, since `adapter_hash` is compared
    *("base_url", "api_key_env", "requests_per_minute", "prices*"),
    *(
        f"engine_args.{key}"
        for key in (
            *("*_parallel_size", "*memory*", "*offload*", "block_size", "max_num_*"),
            *("max_model_len", "enforce_eager", "enable_prefix_caching", "enable_chunked_prefill"),
            *("compilation_config*", "distributed_executor_backend", "download_dir", "cache_dir"),
        )
    ),
]


def data_keys(recipe: Models) -> dict[str, Any]:
    """The keys that decide what kind of episodes a recipe gives."""
    free = _FREE + [f"{role}.{key}" for role in recipe.roles for key in _FREE_IN_A_ROLE]
    leaves = dotted(recipe.model_dump())
    return {key: v for key, v in leaves if not any(fnmatchcase(key, rule) for rule in free)}


def changes_to_data(stored: Models, wanted: Models) -> list[str]:
    """Each change that would make new episodes differ in kind from the stored ones."""
    before, after = data_keys(stored), data_keys(wanted)
    return [
        f"{key} was {before.get(key)!r:.80} and is now {after.get(key)!r:.80}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]


def with_stored_engines(wanted: Settings, stored: Models) -> Settings:
    """On a resumed run, `auto` is the engine that it was the first time."""
    roles = {
        name: role.model_copy(update={"engine": stored.roles[name].engine})
        for name, role in wanted.roles.items()
        if role.engine == "auto" and name in stored.roles
    }
    return wanted.model_copy(update=roles)
