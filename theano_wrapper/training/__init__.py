"""The one fit loop, and what feeds it."""
