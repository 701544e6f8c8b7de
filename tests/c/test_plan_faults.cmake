foreach(function malloc calloc realloc posix_memalign free)
  target_link_options(test_plan_faults PRIVATE -Wl,--wrap=${function})
endforeach()
