# Options for gcc that make the call path faster. Each is worth about 2% of a proxied call.
if(has_lto)
  # Slices and statuses are passed by value, and each call that is not inlined copies them.
  add_compile_options(--param=max-inline-insns-auto=60 --param=max-inline-insns-single=200
                      --param=early-inlining-insns=14)
  # On x86, gcc clears a large struct with `rep stos`, which is slower than a call to memset.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mstringop-strategy=libcall HAVE_STRINGOP_STRATEGY)
  if(HAVE_STRINGOP_STRATEGY)
    add_compile_options(-mstringop-strategy=libcall)
  endif()
endif()
