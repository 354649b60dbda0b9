#include "rpc/codecs/codec.h"

extern const struct codec grpc_codec, json_codec, http_codec;
extern const struct codec grpc_web_codec, connect_stream_codec, connect_unary_codec,
    connect_get_codec;

static const struct codec *const codecs[] = {&grpc_codec,
                                             &grpc_web_codec,
                                             &connect_stream_codec,
                                             &connect_get_codec,
                                             &connect_unary_codec,
                                             &json_codec,
                                             NULL};

const struct codec *codec_find(const struct request *request) {
    for (size_t row = 0; codecs[row]; row++)
        if (codecs[row]->matches(request))
            return codecs[row];
    return &http_codec;
}
