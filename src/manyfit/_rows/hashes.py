from manyfit._model.hashes import row_hashes  # noqa: F401
from manyfit._model.matrices import row_chunks  # noqa: F401
