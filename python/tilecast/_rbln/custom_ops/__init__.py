"""`torch.ops.rbln_custom_ops`, and their lowering to state, paged attention and experts."""
