tilecast_tests(host_ops)
