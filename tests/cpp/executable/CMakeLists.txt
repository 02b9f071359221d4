tilecast_tests(executable)
target_compile_definitions(executable_tests PRIVATE TILECAST_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
