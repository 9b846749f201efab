"""`tune`: the settings that give the best model on new rows."""
