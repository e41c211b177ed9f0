"""Looking into a fitted model: its stages, its reasons, and how far to trust it."""
