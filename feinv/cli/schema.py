"""What a problem file may hold. docs/command-line.md describes each key."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


def _expecting(what: str) -> pydantic.WrapValidator:
    """One message for a choice of types, in place of one for each."""

    def validate(value: Any, handler: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except pydantic.ValidationError:
            raise ValueError(f"expected {what}; got {value!r}") from None

    return pydantic.WrapValidator(validate)


def _beside_the_problem(name: Any, info: pydantic.ValidationInfo) -> Path:
    assert info.context is not None
    if not isinstance(name, str):
        raise ValueError(f"expected the name of a file; got {name!r}")
    path = info.context["folder"] / Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    info.context["files"].append(path)
    return path


File = Annotated[Path, pydantic.BeforeValidator(_beside_the_problem)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = list(cls.model_fields)
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}. {hint}")
        return given

    def given(self, *keys: str) -> dict[str, Any]:
        """Those keys that the file sets, so that the library's defaults hold for the rest."""
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}


class Derived(Section):
    formula: str


class Array(Section):
    file: File
    variable: str | None = None


class Angles(Section):
    first: float = 0.0
    step: float
    count: PositiveInt


Spatial = Annotated[
    float | str | dict[str, float], _expecting("a number, a formula, or a number for each region")
]
Column = Annotated[
    str | NonNegativeInt | Derived, _expecting('a column\'s name or place, or {formula = "..."}')
]
Pattern = Annotated[str | Array, _expecting('a name, or {file = "..."} of a file that exists')]
Pair = Annotated[list[float], Field(min_length=2, max_length=2)]


class Tank(Section):
    electrodes: PositiveInt
    radius: PositiveFloat = 1.0
    coverage: float = 0.5
    first_angle: float = 90.0
    clockwise: bool = False
    cell_size: PositiveFloat | None = None
    height: PositiveFloat | None = None
    rings: PositiveInt = 1


class Mesh(Section):
    file: File | None = None
    scale: PositiveFloat = 1.0
    box: Annotated[list[Pair], Field(min_length=1, max_length=3)] | None = None
    cells: Annotated[PositiveInt | list[PositiveInt], _expecting("a count, or one an axis")] = 32
    simplices: bool = True
    tank: Tank | None = None

    @pydantic.model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = {"file": {"scale"}, "box": {"cells", "simplices"}, "tank": set()}
        if len(chosen := self.model_fields_set & set(sources)) != 1:
            raise ValueError("give exactly one of file, box and tank")
        (source,) = chosen
        if extra := self.model_fields_set - chosen - sources[source]:
            raise ValueError(f"{min(extra)} does not go with {source}")
        if self.box and any(low >= high for low, high in self.box):
            raise ValueError("box must be [low, high] for each axis, with low < high")
        if self.box and isinstance(self.cells, list) and len(self.cells) != len(self.box):
            raise ValueError(f"cells must have an entry for each of the {len(self.box)} axes")
        return self


class Levels(Section):
    values: list[float]
    thresholds: list[float]
    width: PositiveFloat


class Unknown(Section):
    element: Literal["P1", "P2", "DG0"] = "P1"
    levels: Levels | None = None
    transform: str | None = None


class Matern(Section):
    kind: Literal["matern"]
    std: Spatial
    length: Spatial
    smoothness: PositiveFloat | None = None
    mean: Spatial = 0.0


class Elliptic(Section):
    kind: Literal["elliptic"]
    gamma: Spatial
    delta: Spatial
    power: PositiveFloat = 2
    boundary: Literal["robin", "neumann", "dirichlet"] = "robin"
    mean: Spatial = 0.0


class Kernel(Section):
    kind: Literal["kernel"]
    kernel: str
    mean: Spatial = 0.0


class White(Section):
    kind: Literal["white"]
    std: PositiveFloat
    mean: Spatial = 0.0


class TotalVariation(Section):
    kind: Literal["total_variation"]
    weight: PositiveFloat | None = None


class Besov(Section):
    kind: Literal["besov"]
    weight: PositiveFloat | None = None
    smoothness: float = 1.0
    wavelet: str = "haar"


class Solve(Section):
    method: Literal["posterior", "map", "mcmc"] = "posterior"
    alpha: Annotated[
        NonNegativeFloat | Literal["residual", "lcurve", "discrepancy", "gcv", "likelihood"] | None,
        _expecting("a number from 0 up, or residual, lcurve, discrepancy, gcv or likelihood"),
    ] = None
    seed: NonNegativeInt = 0
    samples: NonNegativeInt = 0
    std: bool = True
    lower: Spatial | None = None
    upper: Spatial | None = None
    tolerance: PositiveFloat | None = None
    max_iterations: PositiveInt | None = None
    draws: PositiveInt = 1000
    warmup: NonNegativeInt | None = None
    chains: PositiveInt = 4
    checkpoint_seconds: NonNegativeFloat = 60.0

    @pydantic.model_validator(mode="after")
    def _has_no_idle_bounds(self) -> Self:
        if self.method == "posterior" and self.given("lower", "upper"):
            raise ValueError('lower and upper need method = "map" or "mcmc"')
        return self


class Source(Section):
    """A file of readings, with the options of `read_table`."""

    file: File
    variable: str | None = None
    after: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: float | None = None


class Readings(Source):
    points: Annotated[list[Column], Field(min_length=1, max_length=3)]
    values: Column
    imaginary: Column | None = None
    noise: Annotated[
        PositiveFloat | str | Derived | None, _expecting("a positive number, or a column's name")
    ] = None
    noise_model: Literal["gaussian", "laplace", "poisson"] = "gaussian"

    @pydantic.model_validator(mode="after")
    def _has_noise_unless_counts(self) -> Self:
        if (self.noise is None) != (self.noise_model == "poisson"):
            raise ValueError('give either noise, a standard deviation, or noise_model = "poisson"')
        return self


class TimedReadings(Readings):
    time: Column | None = None


class Sinogram(Source):
    noise: PositiveFloat
    arc: PositiveFloat | None = None
    arc_start: float | None = None
    air_margin: PositiveInt | None = None
    bin_views: PositiveInt = 1
    bin_detectors: PositiveInt = 1


class Voltages(Source):
    reference: File | None = None
    noise: PositiveFloat | None = None


class Fredholm(Section):
    kind: Literal["fredholm"]
    kernel: str
    tolerance: NonNegativeFloat = 1e-6


class Volterra(Section):
    kind: Literal["volterra"]
    kernel: str
    singularity: float = 0.0
    tolerance: NonNegativeFloat = 1e-6


class Heat(Section):
    kind: Literal["heat"]
    time: NonNegativeFloat | None = None
    diffusivity: Spatial = 1.0
    boundary: Literal["dirichlet", "neumann", "robin"] = "dirichlet"
    on: list[Annotated[str | int, _expecting("a boundary's name or tag")]] | None = None
    transfer: Spatial = 1.0
    steps: PositiveInt | None = None


class Beam(Section):
    angles: Annotated[
        Angles | Array | list[float], _expecting("{first, step, count}, {file} or a list")
    ]
    detectors: PositiveInt
    spacing: PositiveFloat
    source_distance: PositiveFloat | None = None
    detector_distance: NonNegativeFloat = 0.0


class CT(Section):
    kind: Literal["ct"]
    beam: Beam | None = None
    axis: float | None = None


class EIT(Section):
    kind: Literal["eit"]
    currents: Pattern | None = None
    measurements: Pattern | None = None
    electrodes: list[Annotated[str | int, _expecting("a boundary's name or tag")]] | None = None
    contact_impedance: PositiveFloat = 0.01


Prior = Annotated[
    Matern | Elliptic | Kernel | White | TotalVariation | Besov, Field(discriminator="kind")
]


class Settings[Model, Data](Section):
    version: Literal[1] = 1
    title: str = ""
    constants: dict[str, float] = Field(default_factory=dict)
    mesh: Mesh
    unknown: Unknown = Field(default_factory=Unknown)
    model: Model
    data: Data
    prior: Prior | None = None
    solve: Solve = Field(default_factory=Solve)

    @pydantic.model_validator(mode="after")
    def _has_the_prior_that_it_needs(self) -> Self:
        if self.solve.method != "map" and isinstance(self.prior, TotalVariation | Besov | None):
            raise ValueError(f'method = "{self.solve.method}" needs a Gaussian [prior]; try "map"')
        return self


KINDS: dict[str, tuple[type[Section], type[Source]]] = {
    "fredholm": (Fredholm, Readings),
    "volterra": (Volterra, Readings),
    "heat": (Heat, TimedReadings),
    "ct": (CT, Sinogram),
    "eit": (EIT, Voltages),
}
PRIORS = {
    "matern": "MaternField",
    "elliptic": "EllipticField",
    "kernel": "KernelField",
    "white": "WhiteField",
    "total_variation": "TotalVariation",
    "besov": "Besov",
}
"""The public name of each kind of prior, whose arguments are the section's keys."""
