tilecast_library(executable USES isa)

add_custom_command(
  OUTPUT schema_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs)
target_sources(tilecast_executable PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/schema_generated.h)
target_include_directories(tilecast_executable SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${FLATBUFFERS_INCLUDE_DIR}
                                                              ${XXHASH_INCLUDE_DIR})
