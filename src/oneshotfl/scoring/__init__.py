"""A model's file, opened to score rows: its calibration, its ranges and its thresholds."""
