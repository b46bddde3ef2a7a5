from manyfit._model.sparse_rows import SparseRows  # noqa: F401
