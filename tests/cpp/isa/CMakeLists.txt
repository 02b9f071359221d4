tilecast_tests(isa)
