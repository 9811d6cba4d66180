"""Generative models for the strategies to train."""
