"""Ways of running a model."""
