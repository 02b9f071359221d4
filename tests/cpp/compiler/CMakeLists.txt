tilecast_tests(compiler runtime profiler)
