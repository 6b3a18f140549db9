"""What a person has switched on, for every process on the store. Rollback leaves these alone."""

from typing import Literal

from coevo_plugins.store.database import Transaction

Switch = Literal["frozen", "review"]


def is_on(tx: Transaction, switch: Switch) -> bool:
    return bool(tx.counters(switch)[switch])


def turn(tx: Transaction, switch: Switch, on: bool) -> None:
    tx.add(switch, on - is_on(tx, switch))
