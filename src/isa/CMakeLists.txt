tilecast_library(isa USES support target)
