tilecast_tests(simulator)
