"""Fitting a shared model to the place where it is used."""
