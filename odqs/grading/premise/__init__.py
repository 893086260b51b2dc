"""Take a needed premise out of a math task, or recover one. See docs/when-to-ask.md."""
