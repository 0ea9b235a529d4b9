"""Making an AWQ checkpoint of a native model: activation-aware scaling, clipping and rounding to 4 bits."""
