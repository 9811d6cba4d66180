"""What a run is asked to be: sequences, budgets and settings. Nothing here imports torch."""
