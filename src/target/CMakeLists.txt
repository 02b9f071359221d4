tilecast_library(target USES support LINKS tomlplusplus::tomlplusplus)
tilecast_embed(target targets)
target_include_directories(tilecast_target PRIVATE ${XXHASH_INCLUDE_DIR})
