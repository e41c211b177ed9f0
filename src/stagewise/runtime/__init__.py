"""Compilation, threads and reductions: how code runs, with nothing about boosting."""
