/* The keys under `engine`, and what the engine makes of `devices`. Private to gateway/config/. */
#pragma once

#include "gateway/config/loader.h"

extern const struct section engine_section;

/* Derives `engine.settings`, once the endpoints know their devices. */
void link_engine(struct loader *loader);

void close_object_files(struct config *config);
