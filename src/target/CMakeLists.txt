tilecast_library(target USES support LINKS tomlplusplus::tomlplusplus)

# Embeds targets/*.toml as pairs of a name and a text.
file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/targets/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} text)
  string(APPEND embedded "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT builtin_targets.inc CONTENT "@embedded@" @ONLY)
target_include_directories(tilecast_target PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
