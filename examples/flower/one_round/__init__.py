"""oneshotfl's one round, carried by Flower."""
