"""Each part of a run's state has one owner, a small object that the model holds.

Owners stay out of a model's zip, where each would become a class path that can never change. Their fields are saved as
plain attributes of the model instead.
"""

from typing import Any, ClassVar


class Owner:
    """``SAVED_AS`` gives the name in a zip of each field that is saved."""

    SAVED_AS: ClassVar[dict[str, str]]

    def to_saved(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in self.SAVED_AS.items()}

    def restore(self, attributes: dict[str, Any]) -> None:
        """Take the fields out of a model's ``attributes``, where SB3's ``load`` has put them."""
        vars(self).update({field: attributes.pop(key) for field, key in self.SAVED_AS.items() if key in attributes})


def forwarded(owner: str, field: str) -> Any:
    """An attribute of the model that reads and writes the field of one of its owners."""
    return property(
        lambda model: getattr(getattr(model, owner), field),
        lambda model, value: setattr(getattr(model, owner), field, value),
    )
