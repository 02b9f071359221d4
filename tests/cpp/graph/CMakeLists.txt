tilecast_tests(graph)
