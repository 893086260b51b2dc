"""What a run found, as it is stored in summary.json and audit.json, and the advice on it."""
