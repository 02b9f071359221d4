tilecast_tests(profiler)
