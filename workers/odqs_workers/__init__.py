"""Ray actors, and the engines that they host."""

import os

# Under `uv run`, Ray would upload the working folder and have each actor build an environment of
# its own. Ray reads this as it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
