"""Records, errors and small tools that every other layer uses. It imports no other."""
