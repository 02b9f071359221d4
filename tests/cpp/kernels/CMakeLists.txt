tilecast_tests(kernels)
target_link_libraries(kernels_tests PRIVATE hwy::hwy)
