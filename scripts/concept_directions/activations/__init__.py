"""From pairs to cached activations."""
