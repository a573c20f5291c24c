"""on_approval, which the library calls as it does a tool."""

from __future__ import annotations

import inspect
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from cloche._envelope import Record

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from cloche._fields import Approve


class Payment(Record):
    __slots__ = ()
    amount: Decimal
    currency: str
    merchant: str | None
    wallet: str


class Approval(Record):
    """What on_approval is asked. A plan has no tool, arguments or payment."""

    __slots__ = ()
    kind: Literal["gate", "plan"]
    tool: str | None
    arguments: dict[str, Any] | None
    payment: Payment | None


async def _is_true(answer: Awaitable[object]) -> bool:
    return await answer is True


class Approver:
    name = ""

    def __init__(self, function: Approve) -> None:
        if not callable(function):
            raise TypeError(f"on_approval must be a function, not {function!r}")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)

    def is_inline(self, *, is_awaited: bool) -> bool:
        """input() and dialogs need the caller's thread, where Ctrl-C reaches them. A task must stay cancellable."""
        return not is_awaited

    def settings(self) -> bytes:
        return b""

    def invoke(self, subject: dict[str, Any]) -> bool | Awaitable[bool]:
        approval = Approval({"kind": None, "tool": None, "arguments": None, "payment": None, **subject})
        if payment := approval["payment"]:
            approval["payment"] = Payment(payment, amount=Decimal(payment["amount"]))
        answer = self.function(approval)
        return _is_true(answer) if inspect.isawaitable(answer) else answer is True
