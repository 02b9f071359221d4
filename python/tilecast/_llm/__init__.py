"""Language models: from a checkpoint to text, and from a config to an estimate."""
