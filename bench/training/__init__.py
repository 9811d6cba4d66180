"""The one training loop: feeds, steps, captured graphs, checkpoints."""
