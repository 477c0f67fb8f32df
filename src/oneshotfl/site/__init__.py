"""What a site runs. Its code sees only that site's data."""
