tilecast_tests(runtime)
