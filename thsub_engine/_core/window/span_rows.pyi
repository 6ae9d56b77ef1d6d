from typing import Any, final

from thsub_engine._core.window.span import Span

@final
class SpanRows:
    def __init__(self, span: Span, timeline: Any) -> None: ...
    @property
    def span(self) -> Span: ...
