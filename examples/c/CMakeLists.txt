cmake_minimum_required(VERSION 3.22)
project(run_model LANGUAGES C)

find_package(tilecast 0.1 REQUIRED)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE tilecast::tilecast)
