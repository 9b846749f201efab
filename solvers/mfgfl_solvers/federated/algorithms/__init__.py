"""One file an algorithm, named as `training.algorithm` names it. Its `build` takes the algorithm's keys."""
