tilecast_tests(target)
target_compile_definitions(target_tests PRIVATE TILECAST_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
