"""`odqs status`: where a run stands. It only reads, so it works while the run is going."""

from odqs.core.errors import InputError
from odqs.storage.folder import Folder
from odqs.storage.run import Status, is_run, read_status
from odqs_pipelines.inputs import Location


def status(run: Location) -> Status:
    folder = Folder(run)
    if not is_run(folder):
        raise InputError(f"{folder} holds no run. Give the folder that `odqs run --out` wrote.")
    return read_status(folder)
