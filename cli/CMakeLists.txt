# Linked statically, so that the one file can be put anywhere.
file(GLOB command_sources CONFIGURE_DEPENDS *.c)
add_executable(tilewright_command ${command_sources} ${program_objects})
target_compile_definitions(tilewright_command PRIVATE _GNU_SOURCE)
target_link_libraries(tilewright_command PRIVATE tilewright_static)
set_target_properties(tilewright_command PROPERTIES OUTPUT_NAME tilewright
                                                    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS tilewright_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
elseif(TILEWRIGHT_INSTALL)
  install(TARGETS tilewright_command)
endif()
