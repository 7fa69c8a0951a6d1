"""From activations to directions and erasers."""
