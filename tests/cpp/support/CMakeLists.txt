tilecast_tests(support)
