"""The agents and their networks."""
