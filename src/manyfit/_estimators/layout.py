from manyfit._inputs.layout import Layout, Observed  # noqa: F401
