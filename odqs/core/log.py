"""The one logger, which the `odqs` command and a user's program configure by name."""

import logging

log = logging.getLogger("odqs")
