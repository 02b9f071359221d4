tilecast_library(compiler USES graph compute_library executable tile_math)
tilecast_join_apart(op_stages ir fuse partition)
tilecast_join_apart(piece_stages split tile schedule_ops bufferize allocate dependencies schedule_commands codegen)
