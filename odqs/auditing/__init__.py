"""Replaying pairs with fresh replies and attempts, to see whether their order holds."""
