tilecast_tests(c_api)
