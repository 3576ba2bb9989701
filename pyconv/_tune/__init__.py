"""The search for the fastest plan, with its timing and its float64 reference."""
