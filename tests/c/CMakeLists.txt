# One cmocka program for each test_*.c.
find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka was not found: the C tests are left out")
  return()
endif()

file(GLOB programs CONFIGURE_DEPENDS test_*.c)
# These are about Linux itself, or run over mock drivers that its loader puts in place.
if(NOT on_linux)
  list(FILTER programs EXCLUDE REGEX "/test_(linux|blas|cuda|vulkan|webgpu)[.]c$")
endif()
# These start a C compiler, fork for each case, or need the C library's long double for an oracle.
if(WIN32)
  list(FILTER programs EXCLUDE REGEX "/test_(simulator|kernels|opencl|vulkan_math)[.]c$")
endif()
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program} ${program_objects})
  target_include_directories(${name} PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE tilewright_internals ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  # A test that needs more (link options, definitions) says so in a test_<topic>.cmake beside it.
  include(${CMAKE_CURRENT_SOURCE_DIR}/${name}.cmake OPTIONAL)
endforeach()

# A process has only its best set's vector loops, so the lesser sets get runs of their own.
set(lesser_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND lesser_sets avx2)
endif()
foreach(name test_cpu_attention test_quantized)
  foreach(set ${lesser_sets})
    add_test(NAME ${name}_${set} COMMAND ${name})
    set_tests_properties(${name}_${set} PROPERTIES TIMEOUT 600 ENVIRONMENT TILEWRIGHT_ISA=${set})
  endforeach()
endforeach()
