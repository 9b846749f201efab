"""What mfgfl is timed against."""
