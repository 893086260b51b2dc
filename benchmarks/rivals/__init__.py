"""Other data generators, each run by a script here, in a pinned environment of their own.

A script takes a base URL, a JSON file of chats, and the samples to draw for each chat.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).parent
VENV = HERE.parents[1] / ".venv-rivals"
SCRIPTS = {"distilabel": "run_distilabel.py", "Curator": "run_curator.py"}

# Left alone, they report usage and download a price list. Read their sources again on an upgrade.
_LOOPBACK_ONLY = {
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # reads no .env file
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# A progress display would count against them: Curator's plain one takes a quarter of its CPU.
_QUIET = {
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "TQDM_DISABLE": "1",
    "DISTILABEL_LOG_LEVEL": "WARNING",
}


def install() -> None:
    """Build the environment, unless it already has these pins."""
    pins, built = HERE / "requirements.txt", VENV / "requirements.txt"
    if built.exists() and built.read_text() == pins.read_text():
        return
    print(f"Installing distilabel and Curator in {VENV}", file=sys.stderr)
    venv.create(VENV, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", str(VENV / "bin" / "python"), "install"]
    subprocess.run([*pip, "--quiet", "--no-compile", "--no-deps", "-r", str(pins)], check=True)
    shutil.copy(pins, built)


def send(rival: str, url: str, chats: Path, samples: int) -> None:
    """Have `rival` request every chat. A new home folder leaves it no cache, key or proxy."""
    # tiktoken would download its vocabulary, and litellm ships a copy.
    [vocabulary] = VENV.glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [VENV / "bin" / "python", HERE / SCRIPTS[rival], url, chats, str(samples)],
            env={"HOME": home, "TIKTOKEN_CACHE_DIR": str(vocabulary), **_LOOPBACK_ONLY, **_QUIET},
            cwd=home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(f"{rival} failed:\n{done.stdout[-4000:]}")
