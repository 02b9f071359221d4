tilecast_tests(executable)
