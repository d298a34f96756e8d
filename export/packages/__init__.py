"""The best kernels as packages that work without kernelgrove.

`dropin/` is the code that runs inside each package, and `installed/` the code at the top of a collection.
"""

from .collection import package_kernels
from .summary import PackageSummary

__all__ = ["PackageSummary", "package_kernels"]
