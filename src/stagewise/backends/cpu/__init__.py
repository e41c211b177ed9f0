"""The back end for the cores of one machine."""
