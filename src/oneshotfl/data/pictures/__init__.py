"""Reading pictures and scans. Preparing them needs the extra `[torch]`."""
