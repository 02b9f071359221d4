find_package(benchmark REQUIRED)

add_executable(kernels_benchmark kernels.cpp)
# Highway includes the file again, by its path, for each instruction set.
target_include_directories(kernels_benchmark PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kernels_benchmark PRIVATE tilecast_kernels hwy::hwy benchmark::benchmark)
