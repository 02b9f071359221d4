tilecast_tests(serving)
