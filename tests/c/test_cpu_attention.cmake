# A process has only its best set's vector loops, so the lesser sets get runs of their own.
set(lesser_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND lesser_sets avx2)
endif()
foreach(set ${lesser_sets})
  add_test(NAME test_cpu_attention_${set} COMMAND test_cpu_attention)
  set_tests_properties(test_cpu_attention_${set} PROPERTIES TIMEOUT 600 ENVIRONMENT TILEWRIGHT_ISA=${set})
endforeach()
