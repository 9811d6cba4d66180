"""The networks and pixel likelihoods that a sequence supplies."""
