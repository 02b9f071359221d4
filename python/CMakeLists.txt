find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
tilecast_require(Python_FOUND)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# What differs between versions of Python is in the package nanobind-backend, so one extension serves them all.
nanobind_add_module(_core BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS ${sources})
tilecast_join(_core)
target_compile_definitions(_core PRIVATE TILECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE tilecast_compiler tilecast_serving)

# A developer's build completes the package where it lies, so that python/ can go on the import path.
if(SKBUILD)
  set(package ${CMAKE_CURRENT_BINARY_DIR})
  install(TARGETS _core LIBRARY DESTINATION tilecast)
  install(FILES ${package}/_core.pyi DESTINATION tilecast)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/targets ${PROJECT_SOURCE_DIR}/stacks DESTINATION tilecast)
  # The libraries' licences ask that their notices travel with them.
  tilecast_debian_packages(libraries build)
  list(FILTER libraries INCLUDE REGEX "^(lib|nlohmann)")
  foreach(library ${libraries})
    install(FILES /usr/share/doc/${library}/copyright DESTINATION tilecast/notices RENAME ${library} OPTIONAL)
  endforeach()
else()
  set(package ${CMAKE_CURRENT_SOURCE_DIR}/tilecast)
  # Python would prefer an extension that an earlier release built here for its own version.
  file(REMOVE ${package}/_core.${Python_SOABI}.so)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
nanobind_add_stub(_core_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS _core)
