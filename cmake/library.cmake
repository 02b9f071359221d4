add_library(tilecast_options INTERFACE)
target_compile_options(tilecast_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
if(TILECAST_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE -O1) # instrumented code takes much longer to optimise
  add_compile_options(-fsanitize=${TILECAST_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TILECAST_SANITIZE})
endif()

# Compiles a target's sources as one file, since most of a file's time goes to the headers and templates that its
# neighbours share. So they must not use one name for two things, even in an anonymous namespace.
function(tilecast_join target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TILECAST_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes a joined source for a header, whose classes must not hold a type of an anonymous namespace.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endfunction()

# Compiles some subfolders as a file of their own, so that a large library keeps several cores busy.
function(tilecast_join_apart name)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()

# tilecast_library(<folder> [USES <folder>...] [LINKS <outside library>...])
#
# Builds the current folder as one library. Its include path holds links to its own folder and to those it uses,
# never src/ itself, so an include across a wall does not compile.
function(tilecast_library folder)
  cmake_parse_arguments(ARG "" "" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(tilecast_${folder} STATIC ${sources})
  tilecast_join(tilecast_${folder})
  set(include_root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${folder} SYMBOLIC)
  target_include_directories(tilecast_${folder} PUBLIC ${include_root})
  list(TRANSFORM ARG_USES PREPEND tilecast_)
  target_link_libraries(tilecast_${folder} PUBLIC tilecast_options absl::inlined_vector fmt::fmt ${ARG_USES}
                        PRIVATE ${ARG_LINKS})
endfunction()

# Lets a library include builtin_<folder>.inc: a pair of a name and a text for each of the project's <folder>/*.toml.
function(tilecast_embed library folder)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} text)
    string(APPEND embedded "{\"${name}\", R\"toml(${text})toml\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT builtin_${folder}.inc CONTENT "@embedded@" @ONLY)
  target_include_directories(tilecast_${library} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
