tilecast_library(host_ops USES support)
