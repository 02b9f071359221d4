tilecast_library(support LINKS Threads::Threads)
