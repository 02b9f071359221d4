tilecast_tests(c_api)
target_compile_definitions(c_api_tests PRIVATE TILECAST_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
