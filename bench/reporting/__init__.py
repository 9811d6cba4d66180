"""Tables, figures and pages made from records. Nothing here imports torch."""
