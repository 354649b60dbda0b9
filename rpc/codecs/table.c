#include "rpc/codecs/codec.h"

extern const struct codec grpc_codec, json_codec, http_codec;

static const struct codec *const codecs[] = {&grpc_codec, &json_codec, &http_codec};

const struct codec *codec_find(const struct request *request) {
    size_t row = 0;
    while (row < LENGTH(codecs) - 1 && !codecs[row]->matches(request))
        row++;
    return codecs[row];
}
