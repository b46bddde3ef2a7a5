"""Risk bounds: certificates for fitted models, and the theorems' closed forms.

`certify` gives a guarantee for a model that you have fitted, and `fit_certified` fits one with its
guarantee. A closed form evaluates a theorem at given sizes, which may be arrays, and returns a
`Bound`. Unless it says otherwise, it concerns the exact minimiser of a loss with values from 0 to 1
on inputs of length at most 1, so it is no guarantee for a model that was fitted with another loss.
"""

from manyfit._estimators.linear.certified import CertifiedClassifier, CertifiedRegressor
from manyfit.bounds._certificate import Certificate
from manyfit.bounds._certify import certify
from manyfit.bounds._dictionary import (
    sparse_coding_bound,
    sparse_coding_limit_bound,
    subspace_bound,
    transfer_bound,
)
from manyfit.bounds._excess import certify_excess
from manyfit.bounds._half_spaces import (
    PhaseDiagram,
    half_space_lower_bound,
    half_space_upper_bound,
    phase_diagram,
)
from manyfit.bounds._held_out import held_out_bound
from manyfit.bounds._planning import rows_needed, tasks_needed
from manyfit.bounds._progressive import fit_certified
from manyfit.bounds._quantities import CovarianceNorms, covariance_norms, rademacher_complexity
from manyfit.bounds._random_matrices import (
    bounded_sum_deviation,
    bounded_sum_norm,
    bounded_sum_tail,
    sign_matrix_norm,
    sign_sum_moment_scale,
    subexponential_sum_norm,
    subexponential_sum_tail,
)
from manyfit.bounds._record import Bound
from manyfit.bounds._trace_norm import (
    completion_bound,
    independent_rate,
    kakade_rate,
    pooled_sampling_bound,
    trace_norm_bound,
    unequal_sizes_bound,
    weighted_completion_bound,
)
from manyfit.bounds._uniform import excess_risk_bound, risk_bound

__all__ = [
    "Bound",
    "Certificate",
    "CertifiedClassifier",
    "CertifiedRegressor",
    "CovarianceNorms",
    "PhaseDiagram",
    "bounded_sum_deviation",
    "bounded_sum_norm",
    "bounded_sum_tail",
    "certify",
    "certify_excess",
    "completion_bound",
    "covariance_norms",
    "excess_risk_bound",
    "fit_certified",
    "half_space_lower_bound",
    "half_space_upper_bound",
    "held_out_bound",
    "independent_rate",
    "kakade_rate",
    "phase_diagram",
    "pooled_sampling_bound",
    "rademacher_complexity",
    "risk_bound",
    "rows_needed",
    "sign_matrix_norm",
    "sign_sum_moment_scale",
    "sparse_coding_bound",
    "sparse_coding_limit_bound",
    "subexponential_sum_norm",
    "subexponential_sum_tail",
    "subspace_bound",
    "tasks_needed",
    "trace_norm_bound",
    "transfer_bound",
    "unequal_sizes_bound",
    "weighted_completion_bound",
]
