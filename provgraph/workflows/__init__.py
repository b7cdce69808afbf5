"""Whole jobs, from input files to results; one per command."""
