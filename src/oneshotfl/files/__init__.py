"""The one file format of site files, models and students, and safe ways to write."""
