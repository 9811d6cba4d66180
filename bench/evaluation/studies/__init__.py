"""Studies of a trained model's latent space: D-TS Table 3 and Fig. 3, 5 and 6."""
