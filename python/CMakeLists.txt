find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
tilecast_require(Python_FOUND)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_compile_definitions(_core PRIVATE TILECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE tilecast_compiler tilecast_runtime tilecast_profiler)

# A developer's build completes the package where it lies, so that python/ can go on the import path.
if(SKBUILD)
  set(package ${CMAKE_CURRENT_BINARY_DIR})
  install(TARGETS _core LIBRARY DESTINATION tilecast)
  install(FILES ${package}/_core.pyi DESTINATION tilecast)
else()
  set(package ${CMAKE_CURRENT_SOURCE_DIR}/tilecast)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
nanobind_add_stub(_core_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS _core)
