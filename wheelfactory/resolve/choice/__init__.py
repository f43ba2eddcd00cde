"""Choose among our own wheels: fit, yanks and trust are judged here and nowhere else."""
