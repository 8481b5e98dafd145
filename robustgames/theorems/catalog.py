"""The built-in claims, in the order of the papers' arguments, and their lookup by name."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from robustgames.data.conversion import format_nearest_names
from robustgames.errors import InputError
from robustgames.theorems import declared_game
from robustgames.theorems.claim import Claim
from robustgames.theorems.privacy import accuracy, noise, remarks
from robustgames.theorems.privacy import equilibrium as privacy_equilibrium
from robustgames.theorems.regression import (
    attack,
    bounds,
    declaration,
    declared,
    equilibrium,
    potential,
    robust_problem,
    robustness,
)
from robustgames.theorems.regression.games import random_game

_REGRESSION_MODULES = (attack, bounds, equilibrium, declared, robustness, potential, declaration)
_PRIVACY_MODULES = (remarks, accuracy, noise, privacy_equilibrium)

CLAIMS: Mapping[str, Claim] = MappingProxyType(
    {
        claim.name: claim
        for module in (*_REGRESSION_MODULES, robust_problem, *_PRIVACY_MODULES, declared_game)
        for claim in vars(module).values()
        if isinstance(claim, Claim)
    }
)
BUILT_IN_SAMPLERS = {
    claim.sampler or random_game for claim in CLAIMS.values() if not claim.search_space
}


def select_claims(game: object) -> list[Claim]:
    """Return each group of built-in claims that has one about ``game``, or all for None."""
    groups = {
        _get_group(name)
        for name, claim in CLAIMS.items()
        if game is None or isinstance(game, claim.applies_to)
    }
    if not groups:
        raise InputError(
            "game must be a Game, RegressionGame, AsymmetricGame, RobustRegression, PrivacyGame or "
            f"BayesianPrivacyGame, but has type {type(game).__name__}. For others, pass claims."
        )
    return [claim for name, claim in CLAIMS.items() if _get_group(name) in groups]


def resolve_claims(claims: Any) -> list[Claim]:
    """Return the claims that a claim, a name, a group's name or a list of these stands for."""
    is_list = isinstance(claims, Iterable) and not isinstance(claims, str)
    resolved: dict[str, Claim] = {}
    for entry in claims if is_list else [claims]:
        for claim in _resolve_entry(entry):
            if resolved.setdefault(claim.name, claim) is not claim:
                raise InputError(f"claims has two claims named {claim.name!r}. Rename one.")
    if not resolved:
        raise InputError("claims is empty. Omit it to check every built-in claim.")
    return list(resolved.values())


def describe_instance_type(claim: Claim) -> str:
    """Return what a claim is about, as in "a RegressionGame" or "NoisyRows"."""
    types = claim.applies_to if isinstance(claim.applies_to, tuple) else (claim.applies_to,)
    name = types[0].__name__
    return name if name.endswith("s") else f"{'an' if name[0] in 'AEIOU' else 'a'} {name}"


def _resolve_entry(entry: Any) -> list[Claim]:
    if isinstance(entry, Claim):
        return [entry]
    if not isinstance(entry, str):
        raise InputError(f"claims must hold names or rg.Claim(...), but holds {entry!r:.60}.")
    matches = [claim for name, claim in CLAIMS.items() if entry in (name, _get_group(name))]
    if not matches:
        raise InputError(
            f"claims holds the unknown name {entry!r}. {format_nearest_names(entry, CLAIMS)}"
        )
    return matches


def _get_group(name: str) -> str:
    return name.partition(".")[0]
