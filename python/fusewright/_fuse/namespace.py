"""The names that a fused function uses, such as `fusewright.exp` and `fusewright.float32`."""

from math import e as e, inf as inf, nan as nan, pi as pi

from .creation import (
    arange as arange,
    asarray as asarray,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from .dtypes import (
    bfloat16 as bfloat16,
    bool as bool,
    finfo as finfo,
    float8_e4m3fn as float8_e4m3fn,
    float8_e5m2 as float8_e5m2,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    iinfo as iinfo,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
)
from .elementwise import (
    FROM_TABLE as _FROM_TABLE,
    astype as astype,
    clip as clip,
    gelu as gelu,
    nextafter as nextafter,
    sign as sign,
    silu as silu,
    square as square,
    where as where,
)
from .indexing import take as take, take_along_axis as take_along_axis
from .reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    layer_norm as layer_norm,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    rms_norm as rms_norm,
    softmax as softmax,
    std as std,
    sum as sum,
    var as var,
    vecdot as vecdot,
)
from .shapes import (
    broadcast_arrays as broadcast_arrays,
    broadcast_to as broadcast_to,
    concat as concat,
    diff as diff,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    unstack as unstack,
)

newaxis = None
globals().update(_FROM_TABLE)
