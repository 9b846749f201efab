"""Costs that depend on where the other clients are."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from mfgfl.game.section import NonNegative, Section, UserFunction, as_user_function


class SpreadCost(Section):
    """weight/2 · |w − w̄|²"""

    kind: Literal["spread"] = "spread"
    weight: NonNegative
    """The cost's multiplier."""


class EntropyCost(Section):
    """weight · log μ(t, w)"""

    kind: Literal["entropy"] = "entropy"
    weight: NonNegative
    """The cost's multiplier."""


AnyInteraction = Annotated[
    SpreadCost | EntropyCost | UserFunction, Field(discriminator="kind"), BeforeValidator(as_user_function)
]


def spread_weight(interaction: AnyInteraction | None) -> float:
    return interaction.weight if isinstance(interaction, SpreadCost) else 0.0


def needs_density(interaction: AnyInteraction | None) -> bool:
    """Whether the cost depends on the whole density. A spread depends only on the mean w̄."""
    return isinstance(interaction, UserFunction) or (isinstance(interaction, EntropyCost) and interaction.weight > 0)
