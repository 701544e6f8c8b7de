# The extension, and beside it links to the Python sources, so that this build folder is importable.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers were not found: install python3-dev")
  endif()
  message(STATUS "Python 3.11 or later, with its headers, was not found: the package is left out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(tilewright_python MODULE ${extension_sources})
target_compile_definitions(tilewright_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(tilewright_python PRIVATE tilewright_static)
target_link_options(tilewright_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(tilewright_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so
                                                   LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilewright tilewright/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilewright/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS tilewright_python DESTINATION tilewright COMPONENT wheel)
endif()
