# Runs while a wheel is built. Copies in the shared libraries that the extension needs, except the C and C++ runtimes,
# which every system has and which a process must hold only once.
file(GET_RUNTIME_DEPENDENCIES MODULES ${extension} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
foreach(library ${libraries})
  # The loader asks for the link's name, and a wheel cannot hold links.
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  file(INSTALL ${file} DESTINATION ${CMAKE_INSTALL_PREFIX}/tilecast/_libs RENAME ${name})
endforeach()
