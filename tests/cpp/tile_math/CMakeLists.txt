tilecast_tests(tile_math)
target_link_libraries(tile_math_tests PRIVATE hwy::hwy)
