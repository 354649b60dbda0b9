# The gateway parses untrusted input, so every build without a sanitizer is hardened.
add_compile_options(-fPIE -fstack-protector-strong -fstack-clash-protection)
add_compile_options(-fno-plt) # With -z now, symbols are bound at startup and need no PLT.
add_link_options(-pie -Wl,-z,relro,-z,now,-z,noexecstack)

# FORTIFY needs the optimiser. Some compilers define it themselves, at a lower level.
string(APPEND CMAKE_C_FLAGS_RELEASE " -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")
