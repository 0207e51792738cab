"""Statistics as plain functions on arrays. The seed is the unit, never the episode."""
