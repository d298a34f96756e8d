"""What the sandbox does with a problem before any search."""

from ...verify.process.supervisor import Context
from .meta import trace
from .resizing import resize
from .serving import WARM_UP, serve


def main(context: Context) -> None:
    trace(WARM_UP)
    serve(context.channel, {"graph": trace, "resize": resize})
