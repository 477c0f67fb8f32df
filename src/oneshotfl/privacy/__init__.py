"""Noise, its accounting, masks, and the records that a site must keep for them."""
