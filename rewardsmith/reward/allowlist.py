"""The Python and NumPy that reward code may use."""

MAX_BYTES = 100_000
MAX_DEPTH = 150


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


NUMPY_GROUPS: dict[str, frozenset[str]] = {
    "Constants": _names("e euler_gamma inf nan newaxis pi False_ True_"),
    "Types": _names(
        """bool bool_ complex64 complex128 double dtype finfo float16 float32 float64 floating generic iinfo int8 int16
        int32 int64 int_ integer intp issubdtype ndarray number result_type single uint8 uint16 uint32 uint64"""
    ),
    "Making arrays": _names(
        """arange array asanyarray asarray ascontiguousarray astype c_ copy diag diagflat empty empty_like eye
        fromfunction fromiter full full_like geomspace identity indices linspace logspace meshgrid mgrid ogrid ones
        ones_like r_ tri tril triu vander zeros zeros_like"""
    ),
    "Shapes": _names(
        """append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_shapes broadcast_to
        column_stack concat concatenate delete dsplit dstack expand_dims flip fliplr flipud hsplit hstack insert
        matrix_transpose moveaxis ndim pad permute_dims ravel repeat reshape resize roll rollaxis rot90 shape size split
        squeeze stack swapaxes tile transpose unstack vsplit vstack"""
    ),
    "Arithmetic": _names(
        """abs absolute add angle around cbrt ceil clip conj conjugate copysign divide divmod exp exp2 expm1 fabs fix
        float_power floor floor_divide fmax fmin fmod frexp gcd heaviside hypot i0 imag lcm ldexp log log10 log1p log2
        logaddexp logaddexp2 maximum minimum mod modf multiply nan_to_num negative nextafter positive pow power real
        reciprocal remainder rint round sign signbit sinc spacing sqrt square subtract true_divide trunc"""
    ),
    "Angles": _names(
        """acos acosh arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh cos cosh deg2rad
        degrees rad2deg radians sin sinh tan tanh unwrap"""
    ),
    "Logic": _names(
        """all allclose any array_equal array_equiv bitwise_and bitwise_count bitwise_not bitwise_or bitwise_xor equal
        greater greater_equal invert isclose isfinite isin isinf isnan isneginf isposinf isreal isscalar iterable
        left_shift less less_equal logical_and logical_not logical_or logical_xor not_equal packbits right_shift
        unpackbits"""
    ),
    "Reductions": _names(
        """amax amin argmax argmin average bincount corrcoef count_nonzero cov cumprod cumsum cumulative_prod
        cumulative_sum diff ediff1d gradient histogram max mean median min nanargmax nanargmin nancumprod nancumsum
        nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar percentile prod ptp
        quantile std sum trapezoid trapz var"""
    ),
    "Choosing and sorting": _names(
        """argpartition argsort argwhere choose compress copyto diag_indices diagonal digitize extract fill_diagonal
        flatnonzero intersect1d ix_ lexsort ndenumerate ndindex nonzero partition piecewise place put put_along_axis
        putmask ravel_multi_index s_ searchsorted select setdiff1d setxor1d sort take take_along_axis tril_indices
        triu_indices union1d unique unravel_index where"""
    ),
    "Products": _names("cross dot einsum inner kron matmul matvec outer tensordot trace vdot vecdot vecmat"),
    "Other": _names("apply_along_axis convolve correlate errstate interp polyfit polyval vectorize"),
}

MODULES: dict[str, frozenset[str]] = {
    "numpy": frozenset({"linalg"}).union(*NUMPY_GROUPS.values()),
    "numpy.linalg": _names(
        """cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matmul matrix_norm matrix_power
        matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
        vector_norm"""
    ),
    "math": _names(
        """acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist e erf erfc exp exp2
        expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot inf isclose isfinite isinf isnan isqrt lcm ldexp
        lgamma log log10 log1p log2 modf nan nextafter perm pi pow prod radians remainder sin sinh sqrt sumprod tan tanh
        tau trunc ulp"""
    ),
}

# The names that need no import.
IMPLICIT = {"np": "numpy", "math": "math"}

BUILTINS = _names(
    """abs all any bin bool callable chr complex dict divmod enumerate filter float format frozenset hash hex int
    isinstance issubclass iter len list map max min next oct ord pow range repr reversed round set slice sorted str sum
    tuple zip Ellipsis ArithmeticError AssertionError AttributeError Exception FloatingPointError IndexError KeyError
    NotImplementedError OverflowError RuntimeError TypeError ValueError ZeroDivisionError"""
)
# These work on the state and the memory only.
ACCESSORS = _names("getattr hasattr setattr")

METHOD_GROUPS: dict[str, frozenset[str]] = {
    "Arrays": _names(
        """T all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy cumprod cumsum
        diagonal dot dtype fill flat flatten imag item itemsize mT max mean min nbytes ndim nonzero partition prod ptp
        put ravel real repeat reshape round searchsorted shape size sort squeeze std sum swapaxes take tolist trace
        transpose var view"""
    ),
    "Ufuncs": _names("accumulate at outer reduce reduceat"),
    "Numbers and their types": _names(
        "bit_count bit_length bits eps epsneg is_integer kind name resolution smallest_normal tiny type"
    ),
    "Containers": _names(
        """add append clear count difference difference_update discard extend fromkeys get index insert intersection
        intersection_update isdisjoint issubset issuperset items keys pop popitem remove reverse setdefault start step
        stop symmetric_difference union update values"""
    ),
    "Strings": _names(
        """capitalize casefold center endswith find isalnum isalpha isdigit islower isnumeric isspace isupper join ljust
        lower lstrip removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines
        startswith strip title upper zfill"""
    ),
}
METHODS: frozenset[str] = frozenset().union(*METHOD_GROUPS.values())

# At run time, every attribute that is not listed above is refused, except on the state and the memory.
# The ones below are also refused on sight, with the reason, so that repair need not wait for a run.
REFUSED: dict[str, str] = {
    name: reason
    for reason, names in {
        "reaches files or the system": """ctypes ctypeslib dump dumps f2py fromfile fromregex genfromtxt lib load
            loadtxt memmap save savetxt savez savez_compressed tofile""",
        "is random, and a reward must give the same value for the same step": "random",
        "reaches the memory behind an array": "base byteswap data flags getfield resize setfield setflags strides",
        "reaches into the interpreter": """ag_code ag_frame cr_code cr_frame f_back f_builtins f_code f_globals f_locals
            gi_code gi_frame gi_yieldfrom mro tb_frame tb_next""",
        "can read any attribute through its template": "format format_map",
    }.items()
    for name in names.split()
}

STATEMENTS = _names(
    """Assert Assign AugAssign Break Continue Delete Expr For FunctionDef If Import ImportFrom Match Nonlocal Pass Raise
    Return While With"""
)


def importable(path: str) -> bool:
    """Whether a dotted path such as `numpy.linalg.norm` names something that reward code may have."""
    module, _, name = path.rpartition(".")
    return path in MODULES or name in MODULES.get(module, ())
