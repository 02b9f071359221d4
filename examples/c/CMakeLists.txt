cmake_minimum_required(VERSION 3.22)
project(tilecast_examples LANGUAGES C)

find_package(tilecast 0.2 REQUIRED)

foreach(example run_model generate)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE tilecast::tilecast)
endforeach()
