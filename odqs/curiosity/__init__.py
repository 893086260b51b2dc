"""Types of question: the two taxonomies, the judge that applies them, and its stored labels."""
