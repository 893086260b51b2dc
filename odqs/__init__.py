"""The ODQS method as a plain library."""
