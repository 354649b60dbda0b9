/* Reads a file of bearer tokens, one on each line. */
#pragma once

#include "gateway/config/loader.h"

/* The set lives as long as the configuration. Errors are reported at the configuration's `line`,
 * and never quote the token file. */
struct token_set read_token_file(struct loader *loader, const char *path, unsigned line);
