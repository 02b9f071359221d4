"""A stand-in for `rebel`, the package of Rebellions' SDK, written from what optimum-rbln calls."""
