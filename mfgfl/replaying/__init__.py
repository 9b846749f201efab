"""Using solved rates: in training, against baselines, and in other frameworks."""
