"""Names for the kinds of array that are passed around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.floating[Any]]
type AnyArray = NDArray[Any]
type Arrays = dict[str, Any]  # by name, as the store holds them
type Indices = NDArray[np.int64]
type Mask = NDArray[np.bool_]
