/* Fields that are given as text, outside a message's JSON, as in a URL. A list of parameters is
 * flat bytes, so that a conversion on another thread can own a copy. Each parameter is two
 * length-delimited wire fields, a name and a value, whose field number is the parameter's kind.
 *
 * A name is a path of field names, such as book.author. A value is the field's JSON without any
 * quotes. A repeated field has a parameter for each element. */
#pragma once

#include "rpc/protobuf/wire.h"

enum parameter_kind {
    PARAMETER_BOUND = 1, /* The binding names the field, and it overrides the JSON's value. */
    /* The caller names the field, which must not be bound or lie within `json_options.field`. These
     * come after the bound parameters. */
    PARAMETER_QUERY,
};
