tilecast_tests(executable)
target_compile_definitions(executable_tests PRIVATE TILECAST_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests/cpp")
