"""Reading tasks from files and from the Hub."""
