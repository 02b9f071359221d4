"""Times a model at every point of a grid."""
