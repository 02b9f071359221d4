tilecast_library(compute_library USES isa)
