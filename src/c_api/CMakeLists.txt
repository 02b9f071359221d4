# The shared library `tilecast`, which holds no compiler, with its header and its CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

tilecast_library(c_api USES runtime profiler serving LINKS nlohmann_json::nlohmann_json)
set_source_files_properties(status.cpp PROPERTIES COMPILE_DEFINITIONS TILECAST_VERSION="${PROJECT_VERSION}")

add_library(tilecast SHARED $<TARGET_OBJECTS:tilecast_c_api>)
target_link_libraries(tilecast PRIVATE tilecast_c_api)
target_link_options(tilecast PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A call queue's thread may still be ending when the library is unloaded.
target_link_options(tilecast PRIVATE LINKER:-z,nodelete)
target_include_directories(tilecast INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Later releases only add to the API, so the ABI's number stays and any newer version will do.
set_target_properties(tilecast PROPERTIES SOVERSION 1)
write_basic_package_version_file(tilecast-config-version.cmake COMPATIBILITY AnyNewerVersion)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tilecast)
install(TARGETS tilecast EXPORT tilecast)
install(FILES tilecast.h TYPE INCLUDE)
install(EXPORT tilecast NAMESPACE tilecast:: FILE tilecast-config.cmake DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tilecast-config-version.cmake DESTINATION ${package})
