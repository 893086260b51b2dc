"""`odqs status`: where a run stands. It only reads, so it works while the run is going."""

from odqs.storage.folder import Folder
from odqs.storage.lease import is_free
from odqs.storage.run import Status, read_recipe, read_status, require_run
from odqs.storage.shards import EPISODES
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.run.counts import Counter, stored_tallies


def status(run: Location) -> Status:
    """A running job gives its own counts. Those of any other are of what is stored."""
    require_run(folder := Folder(run))
    now = read_status(folder)
    # A job may end properly between the first two looks.
    if now.state == "running" and is_free(folder) and read_status(folder).updated == now.updated:
        now.state, now.seconds_left = "killed", None
        now.reason = "The job ended without a word, as after a kill or on a full disk."
    if now.state == "running":
        return now
    lost = now.done + now.skipped - sum(1 for _ in EPISODES.column(folder, "status"))
    # A finished run has more only where two jobs overlapped, and each episode counts once.
    if lost > 0 or (lost and now.state != "finished"):
        recipe = read_recipe(folder)
        counts = Counter(recipe, stored_tallies(folder, recipe.pairs))
        now.done, now.skipped, now.pairs = counts.done, counts.skipped, counts.pairs
        now.waiting_pairs = counts.waiting_pairs
        if now.state == "finished":
            now.state = "incomplete"
            now.reason = f"{lost:,} episode(s) are gone from episodes/. Run again to play them."
    return now
