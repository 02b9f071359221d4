tilecast_tests(target)
target_compile_definitions(target_tests PRIVATE TILECAST_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests/cpp")
