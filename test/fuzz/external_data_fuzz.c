/* Fuzzes the search of a .onnx file for the files that hold its weights. */
#include "engine/models/external_data.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {
    offline_set_file("m/w", TEXT("inside"));
    offline_set_file("m/./w", TEXT("inside"));
    offline_set_file("m/../w", TEXT("outside"));
    offline_set_file("m//w", TEXT("named from the root"));
}

void fuzz_one(struct text input) {
    struct external_data data = {0};
    if (fuzz_succeeded(external_data_read(&data, input, "m"), RPC_FAILED_PRECONDITION)) {
        CHECK(data.count <= 2); /* Each name is read once. */
        for (size_t i = 0; i < data.count; i++)
            CHECK_SAME(((struct text){data.contents[i], data.sizes[i]}), TEXT("inside"));
    }
    external_data_fini(&data);
}
