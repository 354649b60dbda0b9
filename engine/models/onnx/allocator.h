/* Allocates every session's tensors. ONNX Runtime's own arenas would keep each session's peak use
 * for as long as it is loaded, and would let a request ask for any amount of memory. */
#pragma once

#include "engine/models/onnx/api.h"

/* The runtime does not check for NULL, so a failed allocation calls `throw_bad_alloc`. */
OrtAllocator *onnx_allocator_init(void (*throw_bad_alloc)(void));
OrtAllocator *onnx_allocator(void);

/* Limits the calling thread's allocations, from now until onnx_allocator_end_run. */
void onnx_allocator_begin_run(struct run_limits limits);
/* Whether the limits have refused an allocation of this run. */
bool onnx_allocator_has_refused(void);
void onnx_allocator_end_run(void);
