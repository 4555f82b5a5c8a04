// Expands the encoded types of ir/dtype.h into arithmetic on the plain ones. Binding ends with this pass.
//
// A value of an encoded type becomes its *parts*: two floats for a complex number, a wider signed integer for
// uint16 and uint32, and the bits for uint64 and e8m0. Afterwards only memory has an encoded type: inputs,
// stores, results of calls, and views of those. One node unpacks or packs it: a reinterpreting Cast, or a Map
// by RealPart, ImagPart or MakeComplex.
#pragma once

#include "ir/graph.h"

namespace fusewright {

Graph expand_encoded_types(Graph graph);

}  // namespace fusewright
