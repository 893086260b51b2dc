"""From a complete task to a vague one with facts, for `odqs prepare`."""
