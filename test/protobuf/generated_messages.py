"""Draws messages of any type, by walking its descriptor."""

from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import strategies as st

MAX_DEPTH = 3
NANOS = st.sampled_from([0, 1, 1000, 5000000, 999999999]) | st.integers(0, 999999999)
MASK_PATH = st.from_regex(r"[a-z]{1,3}(_[a-z][a-z0-9]|\.[a-z]){0,2}", fullmatch=True)
ANY_CONTENTS = [
    "kinds.Known",
    "kinds.Scalars",
    "legacy.Record",
    "google.protobuf.Any",
    "google.protobuf.Duration",
    "google.protobuf.Empty",
    "google.protobuf.Int64Value",
    "google.protobuf.Struct",
    "google.protobuf.Value",
]


def integers(low, high):
    return st.sampled_from([low, 0, high]) | st.integers(low, high)


SCALARS = {
    Field.CPPTYPE_INT32: integers(-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: integers(-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: integers(0, 2**32 - 1),
    Field.CPPTYPE_UINT64: integers(0, 2**64 - 1),
    # Python refuses the shortest form of the largest float, which is just above it as a double.
    Field.CPPTYPE_FLOAT: st.floats(-(2.0**127), 2.0**127, width=32)
    | st.sampled_from([float("inf"), float("-inf"), float("nan")]),
    # JSON has only one NaN.
    Field.CPPTYPE_DOUBLE: st.floats(allow_nan=False) | st.just(float("nan")),
    Field.CPPTYPE_BOOL: st.booleans(),
    # The long ones need a length prefix of two bytes.
    Field.CPPTYPE_STRING: st.text() | st.text(min_size=1, max_size=3).map(lambda text: text * 130),
}


def scalars(field):
    if field.enum_type:
        numbers = [value.number for value in field.enum_type.values]
        return st.sampled_from(numbers + [99] * (field.enum_type.name == "Color"))
    if field.full_name == "google.protobuf.Value.number_value":
        return st.floats(allow_nan=False, allow_infinity=False)
    return st.binary() if field.type == Field.TYPE_BYTES else SCALARS[field.cpp_type]


class Generator:
    def __init__(self, types, data):
        self.types = types
        self.draw = data.draw

    def message(self, name, depth=0):
        message = self.types.new(name)
        self.fill(message, depth)
        return message

    def fill(self, message, depth):
        message.SetInParent()
        descriptor = message.DESCRIPTOR
        name = descriptor.full_name
        if name == "google.protobuf.Timestamp":
            message.seconds = self.draw(integers(-62135596800, 253402300799))
            message.nanos = self.draw(NANOS)
        elif name == "google.protobuf.Duration":
            sign = self.draw(st.sampled_from([1, -1]))
            message.seconds = sign * self.draw(integers(0, 315576000000))
            message.nanos = sign * self.draw(NANOS)
        elif name == "google.protobuf.FieldMask":
            message.paths.extend(self.draw(st.lists(MASK_PATH, max_size=3)))
        elif name == "google.protobuf.Any":
            if depth < MAX_DEPTH:
                contents = self.message(self.draw(st.sampled_from(ANY_CONTENTS)), depth + 1)
                message.type_url = "type.googleapis.com/" + contents.DESCRIPTOR.full_name
                message.value = contents.SerializeToString(deterministic=True)
        elif name == "google.protobuf.Value":
            kind = self.draw(st.sampled_from(list(descriptor.fields)))
            self.fill_field(message, kind, depth)
        elif descriptor.fields and depth <= MAX_DEPTH:
            # Python leaves the brackets off the name of a repeated extension.
            extensions = self.types.pool.FindAllExtensions(descriptor)
            fields = list(descriptor.fields)
            fields += [field for field in extensions if field.label != Field.LABEL_REPEATED]
            chosen = st.lists(st.sampled_from(fields), unique=True, max_size=8 // (depth + 1))
            for field in self.draw(chosen):
                self.fill_field(message, field, depth)

    def fill_field(self, message, field, depth):
        holder = message.Extensions[field] if field.is_extension else getattr(message, field.name)
        if field.label == Field.LABEL_REPEATED:
            for _ in range(self.draw(st.integers(1, 3))):
                self.add_element(holder, field, depth)
        elif field.message_type:
            self.fill(holder, depth + 1)
        elif field.is_extension:
            message.Extensions[field] = self.draw(scalars(field))
        else:
            setattr(message, field.name, self.draw(scalars(field)))

    def add_element(self, holder, field, depth):
        if not field.message_type:
            holder.append(self.draw(scalars(field)))
        elif not field.message_type.GetOptions().map_entry:
            self.fill(holder.add(), depth + 1)
        else:
            key, value = field.message_type.fields
            if value.message_type:
                self.fill(holder[self.draw(scalars(key))], depth + 1)
            else:
                holder[self.draw(scalars(key))] = self.draw(scalars(value))
