# Lists the packages of the groups of debian-packages.txt that match a pattern.
function(tilecast_debian_packages result groups)
  file(STRINGS ${PROJECT_SOURCE_DIR}/debian-packages.txt lines REGEX "^(${groups}): ")
  list(TRANSFORM lines REPLACE "^[a-z]+: " "")
  string(REPLACE " " ";" packages "${lines}")
  set(${result} ${packages} PARENT_SCOPE)
endfunction()

# Stops with the one command that installs everything, if any of the given variables is false.
function(tilecast_require)
  tilecast_debian_packages(packages build)
  if(TILECAST_TESTS)
    tilecast_debian_packages(packages "build|test")
  endif()
  list(JOIN packages " " packages)
  foreach(variable ${ARGN})
    if(NOT ${variable})
      string(REGEX REPLACE "_(FOUND|INCLUDE_DIR)$" "" name ${variable})
      message(FATAL_ERROR "${name} was not found, or is too old. On Debian 12, Ubuntu 24.04 or later, this "
                          "installs all that the build needs:\n"
                          "  sudo apt-get install ${packages}\n")
    endif()
  endforeach()
endfunction()

find_package(Threads REQUIRED)
# The versions are those of Debian 12, the oldest that are tested.
find_package(absl QUIET)
find_package(fmt 9.1 QUIET)
find_package(hwy 1.0 QUIET)
find_package(nlohmann_json 3.11 QUIET)
find_package(tomlplusplus 3.3 QUIET)
# These are used through their headers alone.
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
find_program(FLATC flatc)
tilecast_require(absl_FOUND fmt_FOUND hwy_FOUND nlohmann_json_FOUND tomlplusplus_FOUND
                 FLATBUFFERS_INCLUDE_DIR PROTOZERO_INCLUDE_DIR XXHASH_INCLUDE_DIR FLATC)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
