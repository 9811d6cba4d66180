"""One file a scorer, each with `score(subject)`. The catalogue says when it is called, and for which models."""
