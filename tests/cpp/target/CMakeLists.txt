tilecast_tests(target)
