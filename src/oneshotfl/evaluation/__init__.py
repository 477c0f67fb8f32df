"""A model's figures on labelled rows, and the counts in which sites send such figures back."""
