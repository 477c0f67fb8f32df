"""Whole federations on one machine, through the public functions and real files."""
