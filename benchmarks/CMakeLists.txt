find_package(benchmark REQUIRED)

add_executable(tile_math_benchmark tile_math.cpp)
# Highway includes the file again, by its path, for each instruction set.
target_include_directories(tile_math_benchmark PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tile_math_benchmark PRIVATE tilecast_tile_math hwy::hwy benchmark::benchmark)
