# Writes the file INPUT to OUTPUT as the C array NAME, with its size in NAME_size.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
file(WRITE ${OUTPUT} "#include <stddef.h>\n"
                     "const unsigned char ${NAME}[] = {${bytes}};\n"
                     "const size_t ${NAME}_size = sizeof ${NAME};\n")
