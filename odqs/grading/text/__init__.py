"""Read, grade and guard users' own tasks. See docs/text.md."""
